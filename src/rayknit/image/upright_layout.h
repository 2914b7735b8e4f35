#pragma once

namespace rayknit {

/// Maps the stored pixel (x, y) to the index origin + x * column_step + y * row_step in the upright image.
struct UprightLayout {
  int origin, column_step, row_step;
};

/// Returns whether an EXIF `orientation` exchanges the width and the height.
constexpr bool is_transposing_orientation(int orientation) { return orientation >= 5; }

/// Returns the layout for a stored image of `width` x `height` pixels with an EXIF `orientation` from 1 to 8.
constexpr UprightLayout compute_upright_layout(int width, int height, int orientation) {
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const int column_step = is_transposing_orientation(orientation) ? height : 1;
  const int row_step = is_transposing_orientation(orientation) ? 1 : width;
  return {(flips_columns ? (width - 1) * column_step : 0) + (flips_rows ? (height - 1) * row_step : 0),
          flips_columns ? -column_step : column_step, flips_rows ? -row_step : row_step};
}

}  // namespace rayknit
