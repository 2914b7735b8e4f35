#include "rayknit/io/file/column_order.h"

#include <algorithm>
#include <ranges>

#include "rayknit/io/file/directory_listing.h"

namespace rayknit::io {
namespace {

/// Returns the runs of letters, digits and underscores in a lowercase line.
std::vector<std::string> split_column_names(std::string_view line) {
  constexpr std::string_view characters = "abcdefghijklmnopqrstuvwxyz0123456789_";
  std::vector<std::string> fields;
  for (std::size_t begin = 0; (begin = line.find_first_of(characters, begin)) < line.size();) {
    fields.emplace_back(line.substr(begin, line.find_first_not_of(characters, begin) - begin));
    begin += fields.back().size();
  }
  return fields;
}

}  // namespace

std::vector<std::size_t> read_column_order(const Path& path, std::span<const std::string_view> names) {
  constexpr std::size_t max_header_bytes = 4096;
  const std::string text = to_lower_case(read_file(path).substr(0, max_header_bytes));
  for (const auto characters : std::views::split(text, '\n')) {
    const std::string_view line(characters);
    std::vector<std::string> fields = split_column_names(line);
    if (!fields.empty() && !line.contains('#') && fields[0][0] >= '0' && fields[0][0] <= '9') break;
    fields.resize(names.size());
    std::vector<std::size_t> columns;
    for (const std::string_view synonyms : names) {
      const auto match =
          std::ranges::find_if(fields, [&](const std::string& field) { return synonyms.contains("|" + field + "|"); });
      if (match != fields.end()) columns.push_back(match - fields.begin());
    }
    if (columns.size() == names.size()) return columns;
  }
  return {std::from_range, std::views::iota(std::size_t{0}, names.size())};
}

}  // namespace rayknit::io
