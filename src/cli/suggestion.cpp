#include "cli/suggestion.h"

#include <numeric>

namespace rayknit::cli {
namespace {

/// Returns the Levenshtein distance.
std::size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j)
      diagonal = std::exchange(row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)}));
  }
  return row.back();
}

std::string format_suggestion(std::string_view argument, const std::vector<std::string>& names) {
  // If one string is a prefix of the other, their distance is at most that of a typing error.
  constexpr std::size_t typo_distance = 2;
  const auto compute_distance = [&](const std::string& name) {
    const bool is_prefix = argument.size() > 3 && (name.starts_with(argument) || argument.starts_with(name));
    return std::min(compute_edit_distance(argument, name), is_prefix ? typo_distance : SIZE_MAX);
  };
  const std::string& nearest = *std::ranges::min_element(names, {}, compute_distance);
  if (nearest == argument || compute_distance(nearest) > std::max(argument.size() / 4, typo_distance)) return "";
  return std::string(argument) + " is unknown; did you mean " + nearest + "?\n";
}

}  // namespace

std::string format_suggestions(const CLI::App& app, std::span<const char* const> arguments) {
  if (arguments.empty()) return "";
  std::vector<std::string> command_names, flag_names;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; })) {
    command_names.push_back(command->get_name());
    if (command_names.back() != arguments.front()) continue;
    for (const CLI::Option* flag : command->get_options()) {
      for (const std::string& name : flag->get_lnames()) flag_names.push_back("--" + name);
    }
  }
  if (flag_names.empty()) return format_suggestion(arguments.front(), command_names);
  std::string lines;
  for (const std::string_view argument : arguments) {
    if (argument.starts_with("--")) lines += format_suggestion(argument.substr(0, argument.find('=')), flag_names);
  }
  return lines;
}

}  // namespace rayknit::cli
