#pragma once

#include <optional>

#include "rayknit/io/file/text_reader.h"

namespace rayknit::io {

/// Reads small tables that may come from an editor or a spreadsheet: rows that start with a number, with fields that
/// are separated by spaces, tabs, commas or semicolons. Quotes, comments, empty rows and header rows before the first
/// data row are skipped. `description` names the field in an error message.
class FieldReader {
 public:
  FieldReader(const Threads& threads, const Path& path) : text_reader_(threads, path) {}

  /// Advances to the next row, and returns false if there is none.
  bool read_next_row();
  /// Returns the number of fields in the current row.
  [[nodiscard]] std::size_t size() const { return fields_.size(); }
  /// `row_format` describes a valid row in the error message.
  void require_field_count(std::size_t field_count, std::string_view row_format) const;

  /// Returns nullopt if the field is not a number. The result may be infinite or NaN.
  [[nodiscard]] std::optional<double> try_parse_number(std::size_t field_index) const;
  /// Throws if the field is not a number. The result may be infinite or NaN.
  [[nodiscard]] double parse_number(std::size_t field_index, std::string_view description) const;
  [[nodiscard]] double parse_finite_number(std::size_t field_index, std::string_view description) const;
  /// Returns the fields in [begin, end) with the separators between them, for names that contain spaces.
  [[nodiscard]] std::string_view get_field_text(std::size_t begin, std::size_t end) const;

  [[noreturn]] void throw_error(std::string_view message) const { text_reader_.throw_error(message); }

 private:
  [[nodiscard]] bool is_header_row() const;

  TextReader text_reader_;
  std::vector<std::string_view> fields_;
  bool is_past_header_ = false;
};

}  // namespace rayknit::io
