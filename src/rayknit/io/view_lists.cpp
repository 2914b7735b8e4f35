#include "rayknit/io/view_lists.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"

namespace rayknit::io {
namespace {

std::string_view trim_name_separators(std::string_view text) {
  constexpr std::string_view separators = ",; \t";
  text.remove_prefix(std::min(text.find_first_not_of(separators), text.size()));
  return text.substr(0, text.find_last_not_of(separators) + 1);
}

[[noreturn]] void throw_unknown_image(const TextReader& reader, std::string_view name) {
  reader.throw_error(fmt::format("the model has no image '{}'", name));
}

/// Returns the sorted indices of the images that `line` names.
std::vector<int> parse_source_names(const TextReader& reader, std::string_view line,
                                    const std::unordered_map<std::string_view, int>& index_by_name) {
  std::vector<int> image_indices;
  while (!line.empty()) {
    // A name may contain separators, so the candidate is extended until it matches an image.
    std::size_t end = line.find_first_of(",;");
    while (end < line.size() && !index_by_name.contains(trim_name_separators(line.substr(0, end))))
      end = line.find_first_of(",;", end + 1);
    const auto entry = index_by_name.find(trim_name_separators(line.substr(0, end)));
    if (entry == index_by_name.end()) throw_unknown_image(reader, line.substr(0, line.find_first_of(",;")));
    image_indices.push_back(entry->second);
    line = trim_name_separators(line.substr(std::min(end, line.size())));
  }
  std::ranges::sort(image_indices);
  return image_indices;
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::vector<SourceRule> read_source_rules(const Threads& threads, const Path& path,
                                          std::span<const std::string> image_names) {
  constexpr std::string_view auto_keyword = "__auto__";
  std::unordered_map<std::string_view, int> index_by_name;
  for (int i = 0; i < std::ssize(image_names); ++i) index_by_name.emplace(image_names[i], i);
  std::vector<SourceRule> rules(image_names.size());
  io::TextReader reader(threads, path);
  reader.set_known_names(image_names);
  while (reader.read_next_line()) {
    const std::string_view name = io::trim_name_separators(reader.read_rest_of_line("an image name"));
    if (!index_by_name.contains(name)) io::throw_unknown_image(reader, name);
    SourceRule& rule = rules[index_by_name.at(name)] = {.is_reference = true};
    reader.require_line("its sources");
    const std::string_view sources = io::trim_name_separators(reader.read_rest_of_line("its sources"));
    const std::string keyword = io::to_lower_case(std::string(sources));
    if (keyword.starts_with(auto_keyword)) {
      const std::string_view count = io::trim_name_separators(sources.substr(auto_keyword.size()));
      const char* const end = count.data() + count.size();
      if (std::from_chars(std::to_address(count.begin()), end, rule.most).ptr != end || rule.most == 0)
        reader.throw_error(fmt::format("__auto__ must be followed by a positive integer, not '{:.40}'", count));
    } else if (keyword != "__all__") {
      rule.allowed = io::parse_source_names(reader, sources, index_by_name);
    }
  }
  if (std::ranges::none_of(rules, &SourceRule::is_reference))
    io::throw_file_error(path, "the file lists no image; list some, or remove the file to use all images");
  return rules;
}

}  // namespace rayknit
