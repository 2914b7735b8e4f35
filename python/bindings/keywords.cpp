#include "keywords.h"

#include <fmt/ranges.h>
#include <nanobind/stl/vector.h>

namespace rayknit::python {
namespace {

template <class T>
T cast_keyword(const Option& option, nb::handle value, std::string_view expected_type) {
  T result{};
  if (nb::try_cast(value, result)) return result;
  throw InputError(fmt::format("`{}` is {}, and must be {}", option.name, nb::repr(value).c_str(), expected_type));
}

OptionValue to_option_value(const Option& option, nb::handle value) {
  switch (option.member.get_type()) {
    case OptionType::flag: return cast_keyword<bool>(option, value, "True or False");
    case OptionType::integer: return cast_keyword<std::int64_t>(option, value, "a 64-bit integer");
    case OptionType::real: return cast_keyword<double>(option, value, "a number");
    case OptionType::file:
    case OptionType::directory: return cast_keyword<std::filesystem::path>(option, value, "a path").string();
    case OptionType::choice_list:
      if (nb::isinstance<nb::str>(value)) return std::vector{nb::cast<std::string>(value)};
      return cast_keyword<std::vector<std::string>>(option, value, "a string or a sequence of strings");
    default: return cast_keyword<std::string>(option, value, "a string");
  }
}

}  // namespace

nb::object KeywordReader::get_object(std::string_view name) {
  known_names_.push_back(name);
  return arguments_.get(nb::str(name.data(), name.size()), nb::none());
}

void KeywordReader::read_option(const Option& option) {
  const nb::object value = get_object(option.name);
  if (!value.is_none()) option.assign_value(to_option_value(option, value));
}

void KeywordReader::read_options(const OptionTable& table) {
  for (const Option& option : table) read_option(option);
}

void KeywordReader::reject_unknown() const {
  for (const auto& [key, value] : arguments_) {
    const std::string name = nb::str(key).c_str();
    if (std::ranges::contains(known_names_, name)) continue;
    throw nb::type_error(
        fmt::format("unknown option '{}'; the options are {}", name, fmt::join(known_names_, ", ")).c_str());
  }
}

}  // namespace rayknit::python
