#include "rayknit/io/file/field_reader.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rayknit/io/file/directory_listing.h"

namespace rayknit::io {
namespace {

/// Stops at a # that is a complete field or starts a quoted line. Any other # may be part of a name, or of a
/// spreadsheet's #N/A.
std::vector<std::string_view> split_at_separators(std::string_view line, std::string_view separators) {
  std::vector<std::string_view> fields;
  for (std::size_t offset = 0; (offset = line.find_first_not_of(separators, offset)) < line.size();) {
    const std::string_view field = line.substr(offset, line.find_first_of(separators, offset) - offset);
    if (field == "#" || (fields.empty() && field.starts_with('#') && field.data() != line.data())) break;
    fields.push_back(field);
    offset += field.size();
  }
  return fields;
}

bool has_decimal_comma(std::string_view field) {
  return std::ranges::count(field, ',') == 1 && field.front() != ',' && field.back() != ',' &&
         field.find_first_not_of("0123456789,+-eE") == std::string_view::npos;
}

/// A comma that is a decimal mark stays in its field, so that 1,5 is an error and never two numbers.
std::vector<std::string_view> split_table_row(std::string_view line) {
  std::vector<std::string_view> fields = split_at_separators(line, " \t;\"");
  if (fields.size() > 1 && std::ranges::any_of(fields, has_decimal_comma)) return fields;
  return split_at_separators(line, " \t;\",");
}

}  // namespace

bool FieldReader::read_next_row() {
  while (text_reader_.read_next_line()) {
    fields_ = split_table_row(text_reader_.read_rest_of_line("a row"));
    if (fields_.empty()) continue;
    is_past_header_ = is_past_header_ || !is_header_row();
    if (is_past_header_) return true;
  }
  return false;
}

bool FieldReader::is_header_row() const {
  if (fields_[0].find_first_of("0123456789+-.") == 0) return false;
  // A data row with a mistyped first number must not be skipped. It ends in an image name, or is mostly numbers.
  std::size_t number_count = 0;
  for (std::size_t i = 0; i < size(); ++i) number_count += try_parse_number(i) ? 1 : 0;
  const std::string last_field = to_lower_case(std::string(fields_.back()));
  return 2 * number_count <= size() && !last_field.ends_with(".png") && !last_field.ends_with(".jpg") &&
         !last_field.ends_with(".jpeg");
}

void FieldReader::require_field_count(std::size_t field_count, std::string_view row_format) const {
  if (size() == field_count) return;
  throw_error(
      fmt::format("a line must be {}, but '{:.60}' has {} fields", row_format, get_field_text(0, size()), size()));
}

std::optional<double> FieldReader::try_parse_number(std::size_t field_index) const {
  const std::string_view text = fields_[field_index].substr(fields_[field_index].starts_with('+') ? 1 : 0);
  double value = 0;
  const auto [end, error] = fast_float::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

double FieldReader::parse_number(std::size_t field_index, std::string_view description) const {
  if (const auto value = try_parse_number(field_index)) return *value;
  throw_error(fmt::format("{} must be a number such as -1.5, not '{:.40}'{}", description, fields_[field_index],
                          has_decimal_comma(fields_[field_index]) ? "; save the file with decimal points" : ""));
}

double FieldReader::parse_finite_number(std::size_t field_index, std::string_view description) const {
  const double value = parse_number(field_index, description);
  if (!std::isfinite(value)) throw_error(fmt::format("{} must be finite, not '{}'", description, fields_[field_index]));
  return value;
}

std::string_view FieldReader::get_field_text(std::size_t begin, std::size_t end) const {
  return {fields_[begin].begin(), fields_[end - 1].end()};
}

}  // namespace rayknit::io
