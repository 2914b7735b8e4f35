#include "rayknit/core/option_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "rayknit/core/error.h"

namespace rayknit {
namespace {

/// Returns the path of a file or directory option that is set.
std::optional<std::filesystem::path> get_option_path(const Option& option) {
  const OptionType type = option.member.get_type();
  if (type != OptionType::file && type != OptionType::directory) return std::nullopt;
  const OptionValue value = option.member.get_value();
  if (!std::holds_alternative<std::string>(value)) return std::nullopt;
  return std::get<std::string>(value);
}

std::string describe_option_range(const OptionConstraint& range) {
  const bool is_positive = range.is_min_exclusive && range.min == 0;
  const std::string lower_bound =
      is_positive ? "positive" : fmt::format("{} {}", range.is_min_exclusive ? "greater than" : "at least", range.min);
  if (std::isinf(range.max)) return std::isinf(range.min) ? "a number" : lower_bound;
  if (range.max == std::numeric_limits<double>::max()) return lower_bound + " and finite";
  if (range.is_min_exclusive) return fmt::format("{} and at most {}", lower_bound, range.max);
  return fmt::format("{}from {} to {}", range.is_odd ? "odd, " : "", range.min, range.max);
}

std::string find_range_violation(const Option& option, double number) {
  OptionConstraint range = option.constraint;
  const auto [type_min, type_max] = option.member.get_limits();
  range.min = std::max(range.min, type_min);
  // The type's maximum is mentioned only if the value exceeds it.
  if (number > type_max) range.max = std::min(range.max, type_max);
  const bool satisfies_min = range.is_min_exclusive ? number > range.min : number >= range.min;
  if (satisfies_min && number <= range.max && (!range.is_odd || std::fmod(number, 2) != 0)) return {};
  return "must be " + describe_option_range(range);
}

std::string find_choice_violation(const Option& option, std::span<const std::string> names) {
  const OptionChoices choices = option.get_accepted_choices();
  if (std::ranges::all_of(names, [&](const std::string& name) { return std::ranges::contains(choices, name); }))
    return {};
  return fmt::format("must be one of {}", fmt::join(choices, ", "));
}

[[noreturn]] void throw_option_error(const Option& option, const OptionValue& value, std::string_view problem) {
  throw InputError(fmt::format("`{}` is {}, {}", option.name, format_option_value(value), problem));
}

void validate_option_path(const Option& option, const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  const bool expects_directory = option.member.get_type() == OptionType::directory;
  const std::string_view expected_type = expects_directory ? "directory" : "file";
  if (status.type() == std::filesystem::file_type::not_found)
    throw_option_error(option, path.string(), fmt::format("but there is no such {}", expected_type));
  if (error) throw_option_error(option, path.string(), "which cannot be accessed: " + error.message());
  if (is_directory(status) != expects_directory)
    throw_option_error(option, path.string(), fmt::format("which is not a {}", expected_type));
}

std::string serialize_option_value(const Option& option) {
  const std::optional<std::filesystem::path> path = get_option_path(option);
  if (path && option.member.get_type() == OptionType::directory) return "set";
  // Reading a pipe here would consume the input of the stage.
  if (std::error_code error; !path || !is_regular_file(*path, error))
    return format_option_value(option.member.get_value());
  std::ostringstream contents;
  contents << std::ifstream(*path, std::ios::binary).rdbuf();
  return fmt::format("{:016x}", std::hash<std::string_view>()(contents.view()));
}

}  // namespace

std::string format_option_value(const OptionValue& value) {
  return std::visit(
      []<class T>(const T& alternative) -> std::string {
        if constexpr (std::same_as<T, std::monostate>) {
          return "unset";
        } else if constexpr (std::same_as<T, std::string>) {
          return fmt::format("'{}'", alternative);
        } else if constexpr (std::same_as<T, std::vector<std::string>>) {
          return fmt::format("'{}'", fmt::join(alternative, ","));
        } else {
          return fmt::format("{}", alternative);
        }
      },
      value);
}

OptionChoices Option::get_accepted_choices() const {
  return constraint.choices.empty() ? member.get_choices() : constraint.choices;
}

std::string Option::find_violation(const OptionValue& value) const {
  if (std::holds_alternative<std::monostate>(value)) return {};
  switch (member.get_type()) {
    case OptionType::integer: return find_range_violation(*this, static_cast<double>(std::get<std::int64_t>(value)));
    case OptionType::real: return find_range_violation(*this, std::get<double>(value));
    case OptionType::choice: return find_choice_violation(*this, {&std::get<std::string>(value), 1});
    case OptionType::choice_list: return find_choice_violation(*this, std::get<std::vector<std::string>>(value));
    default: return {};
  }
}

void Option::validate_value(const OptionValue& value) const {
  if (value == default_value) return;
  if (const std::string violation = find_violation(value); !violation.empty())
    throw_option_error(*this, value, "and " + violation);
}

void Option::assign_value(const OptionValue& value) const {
  validate_value(value);
  member.set_value(value);
}

void OptionTable::store_defaults(const std::vector<Option>& default_rows) {
  for (std::size_t i = 0; i < rows_.size(); ++i) rows_[i].default_value = default_rows[i].member.get_value();
}

const Option* OptionTable::find_row(std::string_view name) const {
  const auto row = std::ranges::find(rows_, name, &Option::name);
  return row == rows_.end() ? nullptr : &*row;
}

OptionTable OptionTable::select_groups(OptionGroupSet groups) const {
  OptionTable table = *this;
  std::erase_if(table.rows_, [&](const Option& option) { return !option.groups.intersects(groups); });
  return table;
}

OptionTable OptionTable::exclude_groups(OptionGroupSet groups) const {
  OptionTable table = *this;
  std::erase_if(table.rows_, [&](const Option& option) { return option.groups.intersects(groups); });
  return table;
}

OptionTable OptionTable::select_row(std::string_view name) const {
  OptionTable table = *this;
  std::erase_if(table.rows_, [&](const Option& option) { return option.name != name; });
  return table;
}

OptionTable OptionTable::exclude_row(std::string_view name) const {
  OptionTable table = *this;
  std::erase_if(table.rows_, [&](const Option& option) { return option.name == name; });
  return table;
}

void OptionTable::validate_values() const {
  for (const Option& option : rows_) {
    if (option.has_default_value()) continue;
    const OptionValue value = option.member.get_value();
    option.validate_value(value);
    if (const Option* other = find_row(option.constraint.excludes); other != nullptr && !other->has_default_value())
      throw_option_error(option, value, fmt::format("which cannot be combined with `{}`", other->name));
    if (const std::optional<std::filesystem::path> path = get_option_path(option)) validate_option_path(option, *path);
  }
}

void OptionTable::reject_unused(OptionGroupSet planned_groups, std::string_view consumer) const {
  for (const Option& option : rows_) {
    if (option.groups.empty() || option.groups.intersects(planned_groups) || option.has_default_value()) continue;
    throw_option_error(option, option.member.get_value(), fmt::format("but is not used for {}", consumer));
  }
}

std::string OptionTable::serialize_values() const {
  std::string text;
  for (const Option& option : rows_) text += fmt::format("{}={}\n", option.name, serialize_option_value(option));
  return text;
}

std::vector<std::filesystem::path> OptionTable::list_paths() const {
  std::vector<std::filesystem::path> paths;
  for (const Option& option : rows_) {
    if (std::optional<std::filesystem::path> path = get_option_path(option)) paths.push_back(std::move(*path));
  }
  return paths;
}

}  // namespace rayknit
