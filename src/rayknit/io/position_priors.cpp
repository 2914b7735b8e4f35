// read_priors() of image_lists.h.

#include <fast_float/fast_float.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/image_list_reader.h"
#include "rayknit/io/image_lists.h"

namespace rayknit::io {
namespace {

enum class PriorCoordinates { cartesian, geodetic };

/// The field that has each value of a row, counted after the name. The axes are x or east, y or north, and z or up.
struct PriorColumns {
  using Index = std::optional<std::size_t>;

  std::array<Index, 3> position = {}, deviation = {};
  /// Exif's references, which give the sign of a coordinate.
  std::array<Index, 3> hemisphere = {};
  /// xx, xy, xz, yy, yz, zz.
  std::array<Index, 6> covariance = {};
  /// Whether the horizontal columns are called longitude and latitude.
  bool is_geodetic = false;
  char delimiter = ' ';
  std::size_t field_count = 0;
  std::vector<std::string_view> ignored_titles = {};
};

/// The words of a column's title, in lower case. "GPSLatitude_(deg)" has gps, latitude and deg.
class ColumnTitle {
 public:
  explicit ColumnTitle(std::string_view title) {
    const auto is_lower = [&](std::size_t i) { return i < title.size() && title[i] >= 'a' && title[i] <= 'z'; };
    const auto is_upper = [&](std::size_t i) { return title[i] >= 'A' && title[i] <= 'Z'; };
    for (std::size_t i = 0; i < title.size(); ++i) {
      if (!is_lower(i) && !is_upper(i)) {
        words_ += ' ';
        continue;
      }
      if (i > 0 && is_upper(i) && (is_lower(i - 1) || is_lower(i + 1))) words_ += ' ';
      words_ += title[i];
    }
    words_ = to_lower_case(words_) + ' ';
  }

  [[nodiscard]] bool has_word(std::initializer_list<std::string_view> words) const {
    return std::ranges::any_of(words, [&](auto word) { return words_.contains(fmt::format(" {} ", word)); });
  }
  [[nodiscard]] bool has_text(std::initializer_list<std::string_view> texts) const {
    return std::ranges::any_of(texts, [&](auto text) { return words_.contains(text); });
  }

  [[nodiscard]] bool is_longitude() const { return has_text({"longitud"}) || has_word({"lon", "long", "lng"}); }
  [[nodiscard]] bool is_latitude() const { return has_text({"latitud"}) || has_word({"lat"}); }
  [[nodiscard]] bool is_angle() const {
    return has_word({"yaw", "pitch", "roll", "omega", "phi", "kappa", "heading", "ypr", "opk"});
  }
  [[nodiscard]] bool is_deviation() const {
    return has_text({"accura", "sigma", "std", "deviation", "uncertain"}) || has_word({"acc", "sd", "sx", "sy", "sz"});
  }

  /// Returns whether the title names each axis. A geodetic name takes precedence over a letter.
  [[nodiscard]] std::array<bool, 3> find_axes() const {
    const bool is_horizontal = has_word({"xy", "horz"}) || has_text({"horiz"}) || (is_deviation() && has_word({"h"}));
    const bool is_east = is_longitude() || has_word({"east", "easting", "e"});
    const bool is_north = is_latitude() || has_word({"north", "northing", "n"});
    const bool has_direction = is_east || is_north;
    return {is_horizontal || (has_direction ? is_east : has_word({"x", "sx"})),
            is_horizontal || (has_direction ? is_north : has_word({"y", "sy"})),
            has_text({"altitud", "height", "elevation", "vert"}) ||
                has_word({"z", "sz", "alt", "ele", "elev", "up", "u"}) || has_word({is_deviation() ? "v" : "h"})};
  }

 private:
  std::string words_ = " ";
};

/// Records what the field `index` contains. Returns false if it is not used, or if an earlier field has the same value.
bool assign_prior_column(const ColumnTitle& title, std::size_t index, PriorColumns& columns) {
  const auto assign = [&](PriorColumns::Index& column) { return column.value_or(index) == index && (column = index); };
  // Metashape exports its own residuals and estimates beside the measurements.
  if (title.is_angle() || title.has_text({"error", "residual", "relative", "speed", "velocity"}) ||
      title.has_word({"est", "var"})) {
    return false;
  }
  constexpr std::array<std::string_view, 6> covariance_titles = {"xx", "xy", "xz", "yy", "yz", "zz"};
  for (std::size_t i = 0; i < covariance_titles.size() && !title.is_deviation(); ++i) {
    if (title.has_word({covariance_titles[i], fmt::format("c{}", covariance_titles[i])}))
      return assign(columns.covariance[i]);
  }
  const std::array<bool, 3> axes = title.find_axes();
  const auto axis_count = std::ranges::count(axes, true);
  if (title.is_deviation()) {
    bool is_used = false;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (axes[axis] || axis_count == 0) is_used |= assign(columns.deviation[axis]);
    }
    return is_used;
  }
  if (axis_count != 1) return false;
  const std::size_t axis = std::ranges::find(axes, true) - axes.begin();
  if (title.has_text({"ref "})) return assign(columns.hemisphere[axis]);
  if (!assign(columns.position[axis])) return false;
  columns.is_geodetic |= title.is_latitude() || title.is_longitude();
  return true;
}

/// Returns the columns of a header, or nullopt if `line` does not name both horizontal coordinates.
std::optional<PriorColumns> parse_prior_header(std::string_view line) {
  constexpr std::size_t max_header_size = 10'000;
  if (line.size() > max_header_size) return std::nullopt;
  line.remove_prefix(std::min(line.find_first_not_of("# "), line.size()));
  PriorColumns columns;
  for (const char delimiter : {',', ';', '\t'}) {
    if (std::ranges::count(line, delimiter) >= 2) columns.delimiter = delimiter;
  }
  const std::vector<std::string_view> titles = split_list_fields(line, columns.delimiter);
  if (titles.empty()) return std::nullopt;
  // The name's column need not have a title.
  const bool has_name_title = !std::ranges::contains(ColumnTitle(titles.front()).find_axes(), true);
  for (const std::string_view title : std::span(titles).subspan(has_name_title ? 1 : 0)) {
    if (!assign_prior_column(ColumnTitle(title), columns.field_count++, columns))
      columns.ignored_titles.push_back(title);
  }
  return columns.position[0] && columns.position[1] ? std::optional(columns) : std::nullopt;
}

/// Returns the columns of an OpenDroneMap geo.txt if `line` is the coordinate system that starts such a file.
std::optional<PriorColumns> parse_projection_line(std::string_view line) {
  const std::string text = to_lower_case(std::string(line));
  if (!text.starts_with("epsg:") && !text.starts_with("+proj=") && !text.starts_with("wgs84 utm")) return std::nullopt;
  return PriorColumns{.position = {0, 1, 2},
                      .deviation = {6, 6, 7},
                      .is_geodetic = text == "epsg:4326" || text == "epsg:4979" || text.starts_with("+proj=longlat"),
                      .field_count = SIZE_MAX};
}

/// Returns the columns of a row without a header: the position, and 0, 1, 3 or 6 values of uncertainty.
PriorColumns get_default_prior_columns(const ImageListRow& row, std::size_t field_count, PriorCoordinates coordinates) {
  PriorColumns columns{.position = {0, 1, 2}};
  if (coordinates == PriorCoordinates::geodetic) std::swap(columns.position[0], columns.position[1]);
  switch (field_count) {
    case 3: break;
    case 4: columns.deviation = {3, 3, 3}; break;
    case 6: columns.deviation = {3, 4, 5}; break;
    case 9: columns.covariance = {3, 4, 5, 6, 7, 8}; break;
    default: row.throw_error(fmt::format("the name must be followed by 3, 4, 6 or 9 numbers, not {}", field_count));
  }
  return columns;
}

/// Returns the number in `field`, which has to be finite.
double parse_prior_number(const ImageListRow& row, std::string_view field) {
  const std::string_view digits = field.substr(field.starts_with('+') ? 1 : 0);
  double value = 0;
  const auto [end, error] = fast_float::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end() || !std::isfinite(value))
    row.throw_error(fmt::format("expected a number such as -1.5, not '{:.40}'", field));
  return value;
}

/// Returns nullopt if the row has no position: its coordinates are empty, or a GPS receiver without a fix wrote zeros.
std::optional<PositionPrior> parse_position_prior(const ImageListRow& row, std::span<const std::string_view> fields,
                                                  const PriorColumns& columns, PriorCoordinates coordinates) {
  const auto get_field = [&](PriorColumns::Index index) {
    // ExifTool writes a hyphen for a missing tag.
    return index && *index < fields.size() && fields[*index] != "-" ? fields[*index] : std::string_view();
  };
  if (get_field(columns.position[0]).empty() && get_field(columns.position[1]).empty()) return std::nullopt;

  const bool is_gps = coordinates == PriorCoordinates::geodetic;
  std::array<double, 3> position{};
  // An uncorrected GPS receiver is accurate to a few meters horizontally, and less accurate in height.
  std::array<double, 6> covariance = is_gps ? std::array{9., 0., 0., 9., 0., 36.} : std::array{1., 0., 0., 1., 0., 1.};
  constexpr std::array<std::size_t, 3> diagonal = {0, 3, 5};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    position[axis] = parse_prior_number(row, get_field(columns.position[axis]));
    const std::string_view hemisphere = get_field(columns.hemisphere[axis]);
    // ExifTool writes "Unknown" for a receiver without a fix.
    if (axis < 2 && !hemisphere.empty() && !std::string_view("NnEeSsWwU").contains(hemisphere.front()))
      row.throw_error(fmt::format("the hemisphere is '{:.40}', and must be N, E, S or W", hemisphere));
    // West, south, and below sea level, whose numeric code is 1.
    if (!hemisphere.empty() && std::string_view("WwSsBb1").contains(hemisphere.front()))
      position[axis] = -abs(position[axis]);
    if (const std::string_view field = get_field(columns.deviation[axis]); !field.empty()) {
      const double deviation = parse_prior_number(row, field);
      covariance[diagonal[axis]] = deviation * abs(deviation);
    }
  }
  for (std::size_t i = 0; i < covariance.size(); ++i) {
    if (columns.covariance[i]) covariance[i] = parse_prior_number(row, get_field(columns.covariance[i]));
  }
  if (is_gps) {
    std::swap(position[0], position[1]);
    if (position[0] == 0 && position[1] == 0) return std::nullopt;
    if (abs(position[0]) > 90 || abs(position[1]) > 360) {
      row.throw_error(fmt::format(
          "the latitude is {} and the longitude {}; without a header, they must be in that order, in degrees",
          position[0], position[1]));
    }
  }
  const auto& [xx, xy, xz, yy, yz, zz] = covariance;
  const PositionPrior prior{{position[0], position[1], position[2]}, {{xx, xy, xz}, {xy, yy, yz}, {xz, yz, zz}}};
  if (!prior.is_valid()) {
    row.throw_error(
        fmt::format("the uncertainty in '{:.100}' is invalid; standard deviations must be positive, and a covariance "
                    "positive definite",
                    row.line));
  }
  return prior;
}

class PriorListParser {
 public:
  explicit PriorListParser(PriorCoordinates coordinates) : coordinates_(coordinates) {}

  void parse_row(const ImageListRow& row) {
    if (row.image_index) return parse_image_row(row);
    if (!has_image_row_ && parse_preamble_row(row)) return;
    if (!row.is_comment()) unmatched_lines.emplace_back(row.line);
  }

  std::vector<std::pair<int, PositionPrior>> priors;
  std::vector<int> images_without_position;
  std::vector<std::string> unmatched_lines;
  std::string ignored_columns;

 private:
  /// Returns whether `row` is a header or a title, as opposed to the row of an image that the model lacks.
  bool parse_preamble_row(const ImageListRow& row) {
    std::optional<PriorColumns> columns = parse_projection_line(row.line);
    if (!columns) columns = parse_prior_header(row.line);
    if (columns) {
      columns_ = std::move(columns);
      header_ = row;
      return true;
    }
    if (row.is_comment()) return true;
    const char last_character = row.line[row.line.find_last_not_of(" \t\",;")];
    if (last_character >= '0' && last_character <= '9') return false;
    if (ColumnTitle(row.line).is_angle())
      row.throw_error(fmt::format("the header '{:.60}' names angles, and not the columns of the position", row.line));
    return true;
  }

  [[nodiscard]] bool matches_header(std::size_t field_count) const {
    // Blanks cannot delimit an empty field, and a title may contain some.
    const bool needs_all_fields = columns_->delimiter == ' ' && columns_->field_count != SIZE_MAX;
    return needs_all_fields ? field_count == columns_->field_count : field_count <= columns_->field_count;
  }

  /// Checks the header against the first image's row. One that does not match is ignored if the default order is safe.
  void validate_header(const ImageListRow& row) {
    const bool is_gps = coordinates_ == PriorCoordinates::geodetic;
    const std::size_t field_count = row.split_fields(columns_->delimiter).size();
    const bool is_usable = columns_->position[2] && matches_header(field_count);
    if (columns_->is_geodetic != is_gps && (is_usable || !header_->is_comment())) {
      header_->throw_error(fmt::format(
          "'{:.60}' {}", header_->line,
          is_gps
              ? "does not name a latitude and a longitude; rename the columns, or give Cartesian positions as `priors`"
              : "names a latitude and a longitude; give this file as `gps`"));
    }
    if (is_usable) {
      ignored_columns = fmt::format("{}", fmt::join(columns_->ignored_titles, ", "));
      return;
    }
    const bool has_default_order = (columns_->position[0] > columns_->position[1]) == columns_->is_geodetic;
    if (!has_default_order || ColumnTitle(header_->line).is_angle() ||
        (!columns_->position[2] && !header_->is_comment())) {
      header_->throw_error(fmt::format(
          "the header '{:.60}' must have a title for each of the {} fields of line {}, and one for the height",
          header_->line, field_count + 1, row.line_number));
    }
    columns_.reset();
  }

  void parse_image_row(const ImageListRow& row) {
    if (!std::exchange(has_image_row_, true) && columns_) validate_header(row);
    const std::vector<std::string_view> fields = row.split_fields(columns_ ? columns_->delimiter : ' ');
    std::optional<PositionPrior> prior;
    if (columns_ && !fields.empty()) {
      if (!matches_header(fields.size()))
        row.throw_error(
            fmt::format("the line has {} fields, and the header {}", fields.size() + 1, columns_->field_count + 1));
      prior = parse_position_prior(row, fields, *columns_, coordinates_);
    } else if (!fields.empty()) {
      prior =
          parse_position_prior(row, fields, get_default_prior_columns(row, fields.size(), coordinates_), coordinates_);
    }
    if (prior) {
      priors.emplace_back(*row.image_index, *prior);
    } else {
      images_without_position.push_back(*row.image_index);
    }
  }

  PriorCoordinates coordinates_;
  bool has_image_row_ = false;
  std::optional<ImageListRow> header_;
  std::optional<PriorColumns> columns_;
};

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::vector<std::pair<int, PositionPrior>> read_priors(const Threads& threads, const Path& path,
                                                       std::span<const std::string> image_names, bool is_gps,
                                                       std::vector<std::string>& warnings) {
  io::PriorListParser parser(is_gps ? io::PriorCoordinates::geodetic : io::PriorCoordinates::cartesian);
  io::for_each_image_row(threads, path, image_names, [&](const io::ImageListRow& row) { parser.parse_row(row); });
  const std::vector<int>& skipped = parser.images_without_position;
  if (parser.priors.empty())
    io::throw_file_error(path, fmt::format("none of its {} images has a position", skipped.size()));
  if (!parser.unmatched_lines.empty()) {
    warnings.push_back(fmt::format("{}: lines that name no image of the model: {}, the first being '{:.60}'",
                                   path.string(), parser.unmatched_lines.size(), parser.unmatched_lines.front()));
  }
  if (!skipped.empty()) {
    warnings.push_back(
        fmt::format("{}: images without a prior, since their position is empty{}: {}, the first being {}",
                    path.string(), is_gps ? " or 0, 0" : "", skipped.size(), image_names[skipped.front()]));
  }
  if (!parser.ignored_columns.empty())
    warnings.push_back(fmt::format("{}: columns that are not used: {:.200}", path.string(), parser.ignored_columns));
  return std::move(parser.priors);
}

}  // namespace rayknit
