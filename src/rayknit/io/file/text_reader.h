#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rayknit/core/array.h"
#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// Reads lines of whitespace-separated fields. Every error is an InputError with the path and the line number, in which
/// `description` names the field.
///
/// Blank lines, lines that start with # and a byte-order mark are skipped. Lines may end in LF, CRLF or CR. A copy
/// shares the text and continues from the same offset, so that threads can read disjoint ranges.
class TextReader {
 public:
  /// The file may be compressed.
  TextReader(const Threads& threads, const Path& path);

  /// Makes a line that starts with # data, and not a comment, if it satisfies `is_data`.
  void set_data_predicate(std::function<bool(std::string_view)> is_data) { is_data_ = std::move(is_data); }
  /// Makes a line that starts with # data if its first field is one of `names`. A name may contain separators.
  void set_known_names(std::span<const std::string> names);

  /// Advances to the next line, and returns false if there is none. The current line must be fully consumed.
  bool read_next_line();
  /// Advances to the next line, and throws if there is none.
  void require_line(std::string_view description);
  /// Makes the next call of read_next_line() stay on the current line.
  void unread_line() { repeats_line_ = true; }
  /// Returns the unread part of the current line.
  [[nodiscard]] std::string_view peek_line() const { return line_; }
  /// Returns the text after the current line.
  [[nodiscard]] std::string_view peek_remaining_text() const { return remaining_text_; }

  std::string_view read_token(std::string_view description);
  /// The result includes inner spaces.
  std::string_view read_rest_of_line(std::string_view description);
  /// Reads the current line except for its last `field_count` fields.
  std::string_view read_before_last_fields(int field_count, std::string_view description);
  /// Reads a finite double, or an integer in the range of T.
  template <class T>
  T read_number(std::string_view description);
  /// Reads a number of records, and checks that the remaining text can contain that many of `min_record_bytes` each.
  std::size_t read_count(std::string_view description, std::size_t min_record_bytes);
  /// Reads an index, and checks that it is less than `item_count`.
  std::uint32_t read_index(std::string_view description, std::size_t item_count);

  /// Consumes the remaining text, and returns readers for consecutive chunks of complete lines.
  std::vector<TextReader> split_remaining_text();
  /// Consumes the next `record_count` records, and returns readers for `records_per_reader` of them each.
  std::vector<TextReader> split_records(std::size_t record_count, int lines_per_record, std::size_t records_per_reader,
                                        std::string_view description);

  [[noreturn]] void throw_error(std::string_view message) const;

 private:
  struct Source {
    Path path;
    Array<char> bytes;
  };

  std::shared_ptr<const Source> source_;
  std::string_view remaining_text_;
  std::string_view line_;
  bool repeats_line_ = false;
  std::function<bool(std::string_view)> is_data_;
};

}  // namespace rayknit::io
