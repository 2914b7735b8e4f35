#include "rayknit/io/file/text_reader.h"

#include <fast_float/fast_float.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/file/compression.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

constexpr std::size_t text_chunk_bytes = 1 << 17;

bool is_space_or_tab(char c) { return c == ' ' || c == '\t'; }

void skip_spaces(std::string_view& text) {
  while (!text.empty() && is_space_or_tab(text.front())) text.remove_prefix(1);
}

std::string_view trim_spaces(std::string_view text) {
  skip_spaces(text);
  while (!text.empty() && is_space_or_tab(text.back())) text.remove_suffix(1);
  return text;
}

/// Replaces each CR by LF, or by a space if an LF follows it. `next_byte` is the byte after `text`.
void normalize_line_endings(std::span<char> text, char next_byte) {
  char* const end = text.data() + text.size();
  for (char* cursor = text.data(); (cursor = static_cast<char*>(std::memchr(cursor, '\r', end - cursor))) != nullptr;
       ++cursor) {
    *cursor = (cursor + 1 < end ? cursor[1] : next_byte) == '\n' ? ' ' : '\n';
  }
}

/// A spreadsheet's error code also starts with #. It replaces a value, so it must be reported and not skipped.
bool is_comment_line(std::string_view line) {
  constexpr std::array error_codes = {"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NAME?", "#NULL!"};
  return line.starts_with('#') &&
         std::ranges::none_of(error_codes, [&](const char* code) { return line.starts_with(code); });
}

}  // namespace

TextReader::TextReader(const Threads& threads, const Path& path) {
  Array<char> bytes = read_decompressed(threads, path);
  // The byte after each chunk is copied first, since another thread may modify it.
  std::string next_bytes;
  for (std::size_t offset = text_chunk_bytes; offset < bytes.size(); offset += text_chunk_bytes)
    next_bytes += bytes[offset];
  threads.for_each_chunk(bytes.size(), text_chunk_bytes, [&](std::size_t begin, std::size_t end) {
    if (std::memchr(&bytes[begin], '\0', end - begin) != nullptr) {
      throw_file_error(path,
                       "it is not UTF-8 text; if it is UTF-16, save it as UTF-8, and if it is an archive, extract it");
    }
    normalize_line_endings({&bytes[begin], end - begin}, next_bytes[begin / text_chunk_bytes]);
  });
  source_ = std::make_shared<Source>(Source{path, std::move(bytes)});
  remaining_text_ = {source_->bytes.data(), source_->bytes.size()};
  if (remaining_text_.starts_with("\xEF\xBB\xBF")) remaining_text_.remove_prefix(3);
  line_ = remaining_text_.substr(0, 0);
}

void TextReader::set_known_names(std::span<const std::string> names) {
  std::vector<std::string> hash_names;
  std::ranges::copy_if(names, std::back_inserter(hash_names),
                       [](const std::string& name) { return name.starts_with('#'); });
  set_data_predicate([hash_names = std::move(hash_names)](std::string_view line) {
    return std::ranges::any_of(hash_names, [&](const std::string& name) {
      return line == name || (line.starts_with(name) && std::string_view(" \t,;").contains(line[name.size()]));
    });
  });
}

bool TextReader::read_next_line() {
  if (std::exchange(repeats_line_, false)) return true;
  if (!line_.empty()) throw_error(fmt::format("unexpected text '{:.40}' at the end of the line", line_));
  while (!remaining_text_.empty()) {
    const std::string_view line = remaining_text_.substr(0, remaining_text_.find('\n'));
    remaining_text_.remove_prefix(std::min(line.size() + 1, remaining_text_.size()));
    line_ = trim_spaces(line);
    if (!line_.empty() && (!is_comment_line(line_) || (is_data_ && is_data_(line_)))) return true;
  }
  line_.remove_prefix(line_.size());
  return false;
}

void TextReader::require_line(std::string_view description) {
  if (!read_next_line()) throw_error(fmt::format("the file ends before {}; it is truncated", description));
}

std::string_view TextReader::read_rest_of_line(std::string_view description) {
  if (line_.empty()) throw_error(fmt::format("the line ends before {}; the file may be truncated", description));
  return std::exchange(line_, line_.substr(line_.size()));
}

std::string_view TextReader::read_before_last_fields(int field_count, std::string_view description) {
  std::string_view prefix = line_;
  for (int i = 0; i < field_count; ++i) prefix = trim_spaces(prefix.substr(0, prefix.find_last_of(" \t") + 1));
  if (prefix.empty()) {
    throw_error(
        fmt::format("the line must have {} and {} numbers; the file may be truncated", description, field_count));
  }
  line_ = trim_spaces(line_.substr(prefix.size()));
  return prefix;
}

std::string_view TextReader::read_token(std::string_view description) {
  const std::string_view line = read_rest_of_line(description);
  const std::string_view token(line.begin(), std::ranges::find_if(line, is_space_or_tab));
  line_ = trim_spaces(line.substr(token.size()));
  return token;
}

template <class T>
T TextReader::read_number(std::string_view description) {
  const char* begin = line_.data() + (line_.starts_with('+') ? 1 : 0);
  const char* end = line_.data() + line_.size();
  T value{};
  const auto consume_if_valid = [&](auto result) {
    if (result.ec != std::errc() || (result.ptr != end && !is_space_or_tab(*result.ptr))) return false;
    line_ = {result.ptr, end};
    skip_spaces(line_);
    return true;
  };
  if constexpr (std::is_floating_point_v<T>) {
    const auto result = fast_float::from_chars(begin, end, value);
    if (std::isfinite(value) && consume_if_valid(result)) return value;
    throw_error(
        fmt::format("{} must be a finite number such as -1.5, not '{:.40}'", description, read_token(description)));
  } else {
    if (consume_if_valid(std::from_chars(begin, end, value))) return value;
    throw_error(fmt::format("{} must be an integer from {} to {}, followed by a space, not '{:.40}'", description,
                            std::numeric_limits<T>::min(), std::numeric_limits<T>::max(), read_token(description)));
  }
}

template double TextReader::read_number(std::string_view);
template std::uint8_t TextReader::read_number(std::string_view);
template std::int32_t TextReader::read_number(std::string_view);
template std::uint32_t TextReader::read_number(std::string_view);
template std::uint64_t TextReader::read_number(std::string_view);

std::size_t TextReader::read_count(std::string_view description, std::size_t min_record_bytes) {
  const auto count = read_number<std::uint64_t>(description);
  const auto remaining_bytes = static_cast<std::size_t>(source_->bytes.data() + source_->bytes.size() - line_.data());
  if (count > (remaining_bytes + 1) / min_record_bytes) {
    throw_error(fmt::format("{} is {}, more than the remaining {} bytes can contain; the file is truncated or corrupt",
                            description, count, remaining_bytes));
  }
  return count;
}

std::uint32_t TextReader::read_index(std::string_view description, std::size_t item_count) {
  const auto index = read_number<std::uint32_t>(description);
  if (index >= item_count)
    throw_error(fmt::format("{} is {}, but there are only {}, counted from 0", description, index, item_count));
  return index;
}

std::vector<TextReader> TextReader::split_remaining_text() {
  std::vector<TextReader> readers;
  while (!remaining_text_.empty() || readers.empty()) {
    TextReader& reader = readers.emplace_back(*this);
    line_ = remaining_text_.substr(0, 0);
    reader.remaining_text_ = remaining_text_.substr(0, remaining_text_.find('\n', text_chunk_bytes));
    remaining_text_.remove_prefix(reader.remaining_text_.size());
  }
  return readers;
}

std::vector<TextReader> TextReader::split_records(std::size_t record_count, int lines_per_record,
                                                  std::size_t records_per_reader, std::string_view description) {
  std::vector<TextReader> readers;
  for (std::size_t record = 0; record < record_count; ++record) {
    if (record % records_per_reader == 0) readers.push_back(*this);
    for (int line = 0; line < lines_per_record; ++line) {
      if (!read_next_line()) {
        throw_error(
            fmt::format("the file ends after {} of its {} {}; it is truncated", record, record_count, description));
      }
      read_rest_of_line(description);
    }
    readers.back().remaining_text_ = {readers.back().remaining_text_.begin(), remaining_text_.begin()};
  }
  return readers;
}

void TextReader::throw_error(std::string_view message) const {
  const auto line_number = std::count(source_->bytes.data(), std::to_address(line_.begin()), '\n') + 1;
  throw InputError(fmt::format("{}:{}: {}", source_->path.string(), line_number, message));
}

}  // namespace rayknit::io
