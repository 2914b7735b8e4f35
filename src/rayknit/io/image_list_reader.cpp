#include "rayknit/io/image_list_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"

namespace rayknit::io {
namespace {

std::string_view trim_characters(std::string_view text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

enum class NameMatching { complete, without_extension };

/// Sets the image index and the text of each row that starts with a name. Returns whether any row does.
bool match_image_names(std::span<const std::string> image_names, NameMatching matching, std::span<ImageListRow> rows) {
  constexpr int ambiguous = -1;
  std::unordered_map<std::string_view, int> index_by_name;
  std::size_t max_name_size = 0;
  for (int i = 0; i < std::ssize(image_names); ++i) {
    std::string_view name = image_names[i];
    if (matching == NameMatching::without_extension) name.remove_suffix(Path(name).extension().native().size());
    const auto [entry, is_new] = index_by_name.emplace(name, i);
    if (!is_new && matching == NameMatching::without_extension) entry->second = ambiguous;
    max_name_size = std::max(max_name_size, name.size());
  }
  bool has_match = false;
  for (ImageListRow& row : rows) {
    // The bound, which allows for two quotes, keeps the time independent of the line's length.
    for (std::size_t end = std::min(row.line.size(), max_name_size + 2); end > 0 && !row.image_index; --end) {
      if (end < row.line.size() && !std::string_view(" \t,;").contains(row.line[end])) continue;
      const auto entry = index_by_name.find(trim_characters(row.line.substr(0, end), "\""));
      if (entry == index_by_name.end() || entry->second == ambiguous) continue;
      row.image_index = entry->second;
      row.text = row.line.substr(end);
      has_match = true;
    }
  }
  return has_match;
}

}  // namespace

std::vector<std::string_view> split_list_fields(std::string_view text, char delimiter) {
  std::vector<std::string_view> fields;
  bool is_quoted = false;
  for (std::size_t begin = 0, end = 0; end <= text.size(); ++end) {
    if (end < text.size()) {
      if (text[end] == '"') is_quoted = !is_quoted;
      if (is_quoted || (text[end] != delimiter && (delimiter != ' ' || text[end] != '\t'))) continue;
    }
    if (delimiter != ' ' || end > begin) fields.push_back(trim_characters(text.substr(begin, end - begin), " \t\""));
    begin = end + 1;
  }
  while (!fields.empty() && trim_characters(fields.back(), ",;").empty()) fields.pop_back();
  return fields;
}

std::vector<std::string_view> ImageListRow::split_fields(char delimiter) const {
  if (delimiter == '\t' && text.starts_with('\t')) return split_list_fields(text.substr(1), '\t');
  const std::string_view trimmed = trim_characters(text, " \t");
  if (trimmed.starts_with(',') || trimmed.starts_with(';'))
    return split_list_fields(trimmed.substr(1), trimmed.front());
  return split_list_fields(trimmed, ' ');
}

bool ImageListRow::is_comment() const {
  const std::string_view token = line.substr(0, line.find_first_of(" \t,;"));
  return !image_index && token.starts_with('#') && token != "#N/A" && token != "#NAME?" && !token.ends_with('!');
}

void ImageListRow::throw_error(std::string_view message) const {
  throw InputError(fmt::format("{}:{}: {}", path->string(), line_number, message));
}

void for_each_image_row(const Threads& threads, const Path& path, std::span<const std::string> image_names,
                        const std::function<void(const ImageListRow&)>& on_row) {
  // The reader's own iteration would skip the lines that start with #, which can be a header or an image's name.
  const TextReader reader(threads, path);
  std::vector<ImageListRow> rows;
  std::string_view text = reader.peek_remaining_text();
  for (std::size_t line_number = 1; !text.empty(); ++line_number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trim_characters(line, " \t\r,;\"").empty())
      rows.push_back({&path, line_number, trim_characters(line, " \t\r")});
  }
  const bool has_match = match_image_names(image_names, NameMatching::complete, rows) ||
                         match_image_names(image_names, NameMatching::without_extension, rows);

  std::vector<bool> is_listed(image_names.size());
  for (const ImageListRow& row : rows) {
    if (row.image_index) {
      if (is_listed[*row.image_index])
        row.throw_error(fmt::format("{} is listed twice", image_names[*row.image_index]));
      is_listed[*row.image_index] = true;
    }
    on_row(row);
  }
  if (!has_match) {
    throw_file_error(path, fmt::format("no line begins with the name of one of the model's images, such as {}",
                                       image_names.empty() ? "" : image_names.front()));
  }
}

}  // namespace rayknit::io
