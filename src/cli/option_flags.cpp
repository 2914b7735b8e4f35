#include "cli/option_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "cli/messages.h"

namespace rayknit::cli {
namespace {

using pipeline::OptionGroup;

/// In order of precedence, for an option that several groups read.
constexpr std::pair<OptionGroup, const char*> help_sections[] = {
    {OptionGroup::posed_image_input, "Input"},
    {OptionGroup::unposed_image_input, "Input"},
    {OptionGroup::structure_from_motion, "Structure from motion"},
    {OptionGroup::georeferencing, "Georeferencing"},
    {OptionGroup::view_preparation, "Views"},
    {OptionGroup::stereo, "Stereo matching"},
    {OptionGroup::map_output, "Outputs"},
    {OptionGroup::exports, "Outputs"},
    {OptionGroup::meshing, "Meshing"},
    {OptionGroup::texturing, "Texturing"},
    {OptionGroup::rgbd_input, "RGB-D recordings"},
    {OptionGroup::rgbd_tracking, "RGB-D recordings"},
    {OptionGroup::video_input, "Video"},
    {OptionGroup::video_tracking, "Video"},
    {OptionGroup::adjustment, "Bundle adjustment"}};

constexpr std::pair<std::string_view, const char*> text_placeholders[] = {
    {"crop", "REGION"}, {"crs", "CODE"}, {"check_points", "NAMES"}, {"known_distance", "FIRST,SECOND,METERS"}};

std::string get_help_section(const Option& option, const std::string& default_section) {
  for (const auto& [group, section] : help_sections) {
    if (option.groups.intersects(group)) return section;
  }
  return default_section;
}

std::string format_help(const Option& option) {
  const OptionValue& value = option.default_value;
  const bool is_infinite = std::holds_alternative<double>(value) && std::isinf(std::get<double>(value));
  const bool shows_default = !std::holds_alternative<std::monostate>(value) && !std::holds_alternative<bool>(value) &&
                             option.member.get_type() != OptionType::choice_list && !is_infinite &&
                             value != OptionValue(std::string()) && option.find_violation(value).empty();
  if (!shows_default) return std::string(option.help);
  const auto* text = std::get_if<std::string>(&value);
  return fmt::format("{} (default: {})", option.help, text != nullptr ? *text : format_option_value(value));
}

std::string format_placeholder(const Option& option) {
  switch (option.member.get_type()) {
    case OptionType::integer: return "N";
    case OptionType::real: return "X";
    case OptionType::file: return "FILE";
    case OptionType::directory: return "DIR";
    case OptionType::choice:
    case OptionType::choice_list: return fmt::format("{}", fmt::join(option.get_accepted_choices(), "|"));
    default: break;
  }
  for (const auto& [name, placeholder] : text_placeholders) {
    if (option.name == name) return placeholder;
  }
  return "NAME";
}

template <class Number>
Number parse_flag_number(const Option& option, const std::string& argument) {
  Number number{};
  if (CLI::detail::lexical_cast(argument, number)) return number;
  throw CLI::ValidationError(fmt::format("{} is '{}', and must be {}", to_flag_name(option.name), argument,
                                         std::integral<Number> ? "an integer" : "a number"));
}

OptionValue parse_flag_arguments(const Option& option, std::vector<std::string> arguments) {
  switch (option.member.get_type()) {
    case OptionType::integer: return parse_flag_number<std::int64_t>(option, arguments.front());
    case OptionType::real: return parse_flag_number<double>(option, arguments.front());
    case OptionType::choice: return CLI::detail::to_lower(arguments.front());
    case OptionType::choice_list:
      for (std::string& argument : arguments) argument = CLI::detail::to_lower(argument);
      return arguments;
    default: return arguments.front();
  }
}

CLI::Option* add_option_flag(CLI::App& parser, const Option& option) {
  const std::string flag_name = to_flag_name(option.name);
  if (option.member.get_type() == OptionType::flag) {
    const auto assign = [option](std::int64_t count) { option.assign_value(count > 0); };
    return parser.add_flag_function(flag_name, assign, format_help(option));
  }
  const CLI::callback_t assign = [option, flag_name](const CLI::results_t& arguments) {
    const OptionValue value = parse_flag_arguments(option, arguments);
    if (const std::string violation = option.find_violation(value); !violation.empty())
      throw CLI::ValidationError(fmt::format("{} is {}, and {}", flag_name, format_option_value(value), violation));
    option.assign_value(value);
    return true;
  };
  CLI::Option* flag =
      parser.add_option(flag_name, assign, format_help(option))->option_text(format_placeholder(option));
  if (option.member.get_type() == OptionType::choice_list) flag->delimiter(',')->take_all();
  return flag;
}

}  // namespace

std::vector<CLI::Option*> add_option_flags(CLI::App& parser, const OptionTable& table,
                                           const std::string& default_section) {
  std::vector<CLI::Option*> flags;
  for (const Option& option : table) {
    if (parser.get_option_no_throw(to_flag_name(option.name)) != nullptr) continue;
    flags.push_back(add_option_flag(parser, option)->group(get_help_section(option, default_section)));
  }
  for (const Option& option : table) {
    if (!option.constraint.excludes.empty())
      parser.get_option(to_flag_name(option.name))->excludes(to_flag_name(option.constraint.excludes));
  }
  return flags;
}

std::vector<CLI::Option*> add_adjust_flags(CLI::App& parser, AdjustModelOptions& options) {
  std::vector<CLI::Option*> flags = add_option_flags(parser, pipeline::make_option_table(options));
  const auto add_shorthand = [&](const std::string& name, std::vector<bool*> members, const std::string& help) {
    const auto assign = [members = std::move(members)] {
      for (bool* member : members) *member = true;
    };
    return flags.emplace_back(parser.add_flag_callback(name, assign, help)->group(flags.back()->get_group()));
  };
  AdjustOptions& solver = options.solver;
  add_shorthand("--motion-only", {&solver.fixed_points}, "Same as --fixed-points");
  add_shorthand("--fixed-intrinsics", {&solver.fixed_focal_length, &solver.fixed_distortion},
                "Keep focal lengths and distortion constant")
      ->excludes("--refine-principal-point");
  add_shorthand("--structure-only", {&solver.fixed_focal_length, &solver.fixed_distortion, &solver.fixed_poses},
                "Keep intrinsics and poses constant")
      ->excludes("--refine-principal-point");
  return flags;
}

ReconstructFlags::ReconstructFlags(CLI::App& parser, OptionGroupSet excluded_groups) {
  add_option_flags(parser, pipeline::make_option_table(options_).exclude_groups(excluded_groups));
  for (CLI::Option* flag : add_adjust_flags(parser, adjust_options_)) flag->needs("--adjust");
}

ReconstructOptions ReconstructFlags::get_options() const {
  ReconstructOptions options = options_;
  if (options.adjust) options.adjust = adjust_options_;
  return options;
}

}  // namespace rayknit::cli
