#pragma once

// The logarithm of a cell's color in a view, plus that view's correction, should equal the cell's mean over the views.
// The solver alternates between the means and the corrections under the Cauchy loss. That levels neighboring views,
// and does not accumulate errors along a strip.

#include <array>
#include <vector>

#include "rayknit/mesh/maps/layout.h"

namespace rayknit::ortho {

/// The logarithms of red, green, blue, and the gradient divided by green.
using LogColor [[gnu::vector_size(16)]] = float;

/// The terms of the correction that all views share. The first two are r^2 and r^4 for vignetting, where r is one in
/// the view's corners. The others are the ray's horizontal direction: the ground is brighter opposite the sun, and
/// without them the offsets would add that up to a ramp across the map.
inline constexpr int shared_term_count = 4;
using SharedTerms = std::array<float, shared_term_count>;

struct ColorSample {
  LogColor value;
  SharedTerms terms;
  /// The position in the view, as fractions of its size.
  float u, v;
  /// An index into the sampled level.
  int cell_index;
  float weight;
};

/// A view's samples, and its own parts of the correction: an offset and a lattice.
struct ViewLevels {
  std::vector<ColorSample> samples = {};
  LogColor offset = {};
  std::array<LogColor, gain_lattice_side * gain_lattice_side> lattice = {};
};

struct SharedLevels {
  std::array<LogColor, shared_term_count> coefficients{};

  [[nodiscard]] LogColor get_correction(const SharedTerms& terms) const {
    LogColor sum = {};
    for (int i = 0; i < shared_term_count; ++i) sum += terms[i] * coefficients[i];
    return sum;
  }
};

/// `u` and `v` are fractions of the view's size.
SharedTerms compute_shared_terms(const PlacedView& view, float u, float v);

/// Sets each view's offset and lattice, and removes the samples of cells that no other view shows.
SharedLevels solve_view_levels(const Threads& threads, std::vector<ViewLevels>& views, std::size_t cell_count);

}  // namespace rayknit::ortho
