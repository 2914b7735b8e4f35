#include "rayknit/io/dataset/frame_names.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "rayknit/core/statistics.h"

namespace rayknit::io {
namespace {

struct NameField {
  double value = 0;
  bool has_fraction = false;
  bool is_entire_stem = false;
};

/// Returns the unsigned decimal numbers in `stem`.
std::vector<NameField> parse_name_fields(std::string_view stem) {
  constexpr std::string_view digits = "0123456789";
  const auto skip_digits = [&](std::size_t offset) {
    return std::min(stem.find_first_not_of(digits, offset), stem.size());
  };
  std::vector<NameField> fields;
  for (std::size_t begin = 0; (begin = stem.find_first_of(digits, begin)) < stem.size();) {
    std::size_t end = skip_digits(begin);
    NameField& field = fields.emplace_back();
    field.has_fraction = end + 1 < stem.size() && stem[end] == '.' && digits.contains(stem[end + 1]);
    if (field.has_fraction) end = skip_digits(end + 1);
    field.is_entire_stem = end - begin == stem.size();
    fast_float::from_chars(stem.data() + begin, stem.data() + end, field.value);
    begin = end;
  }
  return fields;
}

/// `field` is from the first name. `has_counter` is true if another number also differs between the names.
std::optional<double> infer_time_unit(const NameField& field, double median_step, bool has_counter) {
  const auto is_frame_interval = [&](double units_per_second) {
    return median_step / units_per_second >= 0.002 && median_step / units_per_second < 2;
  };
  // Unix times from 2001 to 2060. Their digit counts, 10, 13, 16 and 19, differ from those of dates such as
  // 20240131120000123. An integer count of seconds cannot distinguish frames.
  for (const double units_per_second : {1., 1e3, 1e6, 1e9}) {
    const double seconds = field.value / units_per_second;
    if (seconds >= 1e9 && seconds < 2.85e9 && (field.has_fraction || units_per_second > 1)) return units_per_second;
  }
  if (field.has_fraction) {
    if (field.is_entire_stem || is_frame_interval(1)) return 1;
    return {};
  }
  // Without a counter, or in milliseconds, the numbers could be the frame numbers of a subsampled sequence.
  for (const double units_per_second : {1e6, 1e9}) {
    if (has_counter && is_frame_interval(units_per_second)) return units_per_second;
  }
  return {};
}

}  // namespace

std::vector<TimedFile> NameNumbers::convert_to_seconds(double divisor) const {
  std::vector<TimedFile> result = files;
  for (TimedFile& file : result) file.time /= divisor;
  return result;
}

NameNumbers parse_name_numbers(std::span<const Path> files) {
  std::vector<std::vector<NameField>> rows;
  rows.reserve(files.size());
  for (const Path& file : files) {
    rows.push_back(parse_name_fields(file.stem().string()));
    if (rows.back().empty() || rows.back().size() != rows.front().size()) return {};
  }
  if (rows.empty()) return {};

  std::optional<std::size_t> first_varying_column;
  std::size_t time_column = 0;
  std::pair best_rank(false, -1.);
  for (std::size_t column = 0; column < rows.front().size(); ++column) {
    const auto [low, high] =
        std::ranges::minmax(rows | std::views::transform([&](const auto& row) { return row[column].value; }));
    if (low == high && rows.size() > 1) continue;
    if (!first_varying_column) first_varying_column = column;
    const bool has_fraction = std::ranges::any_of(rows, [&](const auto& row) { return row[column].has_fraction; });
    // A single name has no range, so its largest number is selected.
    if (const std::pair rank(has_fraction, rows.size() > 1 ? high - low : high); rank > best_rank) {
      best_rank = rank;
      time_column = column;
    }
  }
  if (!first_varying_column) return {};

  std::vector<std::size_t> order(std::from_range, std::views::iota(std::size_t{0}, rows.size()));
  std::ranges::stable_sort(order, {}, [&](std::size_t i) {
    return std::pair(rows[i][*first_varying_column].value, rows[i][time_column].value);
  });
  NameNumbers result;
  std::vector<double> steps;
  for (const std::size_t i : order) {
    const double value = rows[i][time_column].value;
    if (!result.files.empty()) steps.push_back(value - result.files.back().time);
    result.files.push_back({value, files[i]});
  }
  if (std::ranges::any_of(steps, [](double step) { return step < 0; })) return {};
  result.median_step = compute_median(steps);
  NameField field = rows[order.front()][time_column];
  field.has_fraction = best_rank.first;
  result.units_per_second = infer_time_unit(field, result.median_step, time_column != *first_varying_column);
  return result;
}

}  // namespace rayknit::io
