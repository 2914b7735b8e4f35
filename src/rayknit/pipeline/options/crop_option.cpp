#include "rayknit/pipeline/options/crop_option.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <vector>

#include "rayknit/core/error.h"
#include "rayknit/io/file/directory_listing.h"

namespace rayknit::pipeline {
namespace {

/// Returns an empty list unless all of `text` consists of finite numbers and separators.
std::vector<double> parse_box_coordinates(std::string_view text) {
  constexpr std::string_view separators = ", \t";
  std::vector<double> values;
  for (std::size_t begin = text.find_first_not_of(separators); begin != std::string_view::npos;) {
    const std::size_t end = std::min(text.find_first_of(separators, begin), text.size());
    const auto [stop, error] = std::from_chars(&text[begin], text.data() + end, values.emplace_back());
    if (error != std::errc() || stop != text.data() + end || !std::isfinite(values.back())) return {};
    begin = text.find_first_not_of(separators, end);
  }
  return values;
}

}  // namespace

CropOption parse_crop_option(std::string_view text) {
  const std::string keyword = io::to_lower_case(std::string(text));
  if (keyword == "none") return {};
  if (keyword == "auto") return {.mode = CropOption::Mode::subject};
  const std::vector<double> values = parse_box_coordinates(text);
  if (values.size() != 6) {
    throw InputError(fmt::format(
        "`crop` is '{}', and must be none, auto, or the six numbers x_min,y_min,z_min,x_max,y_max,z_max", text));
  }
  for (std::size_t axis = 0; axis < 3; ++axis) {
    if (values[axis] < values[axis + 3]) continue;
    throw InputError(fmt::format("`crop` is '{0}': {1}_min is {2}, and must be less than {1}_max, which is {3}", text,
                                 "xyz"[axis], values[axis], values[axis + 3]));
  }
  return {CropOption::Mode::box, {values[0], values[1], values[2]}, {values[3], values[4], values[5]}};
}

}  // namespace rayknit::pipeline
