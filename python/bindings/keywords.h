#pragma once

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <string>
#include <vector>

#include "bindings.h"
#include "rayknit/core/error.h"
#include "rayknit/core/option_table.h"

namespace rayknit::python {

/// Fills option structs from keyword arguments, so that the defaults are defined only in those structs. A keyword
/// that is absent or None leaves its option unchanged.
class KeywordReader {
 public:
  explicit KeywordReader(nb::dict arguments) : arguments_(std::move(arguments)) {}

  /// Returns the argument, or None if it is absent, and marks `name` as a known keyword.
  nb::object get_object(std::string_view name);

  /// Reads a keyword for each row of `table`. Throws InputError for a value of the wrong type or outside its range.
  void read_options(const OptionTable& table);

  /// Reads a keyword that has no table row.
  template <class T>
  void read_value(const char* name, T& option) {
    const nb::object value = get_object(name);
    if (!value.is_none() && !nb::try_cast(value, option))
      throw InputError(fmt::format("`{}` cannot be {}", name, nb::repr(value).c_str()));
  }

  /// Reads an enumeration that has no table row. `names` is indexed by its values.
  template <class Enum>
  void read_choice(const char* name, Enum& option, OptionChoices names) {
    read_option({name, {&option, names}, {}, ""});
  }

  /// Raises TypeError if an argument is not a known keyword.
  void reject_unknown() const;

 private:
  void read_option(const Option& option);

  nb::dict arguments_;
  std::vector<std::string_view> known_names_;
};

}  // namespace rayknit::python
