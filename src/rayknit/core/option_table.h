#pragma once

// A type-erased description of an options struct. Command-line flags, Python keywords, the type stub, validation and
// fingerprints are all derived from it. The rows are in pipeline/options/option_tables.cpp.
// Messages name an option in backticks, which the command line rewrites to its flag.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace rayknit {

enum class OptionType { flag, integer, real, text, file, directory, choice, choice_list };

/// The value of an option. std::monostate is an unset std::optional or an empty path. Paths and choices are strings.
using OptionValue = std::variant<std::monostate, bool, std::int64_t, double, std::string, std::vector<std::string>>;

/// The names of an enumeration's values, indexed by value.
using OptionChoices = std::span<const std::string_view>;

/// A type-erased pointer to a member of an options struct.
class OptionMember {
 public:
  /// `member` is a bool, a number, a string, the path of a file, or an optional number. An optional struct is a flag
  /// that is true if the struct is present.
  template <class T>
  OptionMember(T* member) : member_(member), getter_(get_member<T>), setter_(set_member<T>) {
    deduce_type(member);
  }

  /// `type` distinguishes a directory from a file.
  OptionMember(std::filesystem::path* member, OptionType type) : OptionMember(member) { type_ = type; }

  /// `member` is an enumeration, or an optional or a vector of one.
  template <class T>
  OptionMember(T* member, OptionChoices choices) : OptionMember(member) {
    choices_ = choices;
  }

  [[nodiscard]] OptionType get_type() const { return type_; }
  [[nodiscard]] bool is_optional() const { return is_optional_; }
  [[nodiscard]] OptionChoices get_choices() const { return choices_; }
  /// Returns the minimum and the maximum that the member's type can represent.
  [[nodiscard]] std::pair<double, double> get_limits() const { return limits_; }

  [[nodiscard]] OptionValue get_value() const { return getter_(member_, choices_); }
  /// Does not validate `value`: front ends call Option::assign_value().
  void set_value(const OptionValue& value) const { setter_(member_, value, choices_); }

 private:
  template <class T>
  static constexpr bool is_struct = std::is_class_v<T> && std::is_aggregate_v<T>;

  template <class T>
  void deduce_type(const T* /*member*/) {
    if constexpr (std::same_as<T, bool> || is_struct<T>) {
      type_ = OptionType::flag;
    } else if constexpr (std::integral<T>) {
      type_ = OptionType::integer;
      limits_ = {static_cast<double>(std::numeric_limits<T>::min()),
                 static_cast<double>(std::numeric_limits<T>::max())};
    } else if constexpr (std::floating_point<T>) {
      type_ = OptionType::real;
    } else if constexpr (std::is_enum_v<T>) {
      type_ = OptionType::choice;
    } else if constexpr (std::same_as<T, std::string>) {
      type_ = OptionType::text;
    } else {
      static_assert(std::same_as<T, std::filesystem::path>, "unsupported type of option");
      type_ = OptionType::file;
    }
  }
  template <class T>
  void deduce_type(const std::optional<T>* /*member*/) {
    deduce_type(static_cast<const T*>(nullptr));
    is_optional_ = !is_struct<T>;
  }
  template <class T>
  void deduce_type(const std::vector<T>* /*member*/) {
    type_ = OptionType::choice_list;
  }

  template <class T>
  static OptionValue to_value(const T& member, OptionChoices choices) {
    if constexpr (std::same_as<T, bool> || std::same_as<T, std::string>) {
      return member;
    } else if constexpr (std::integral<T>) {
      return std::in_range<std::int64_t>(member) ? static_cast<std::int64_t>(member) : INT64_MAX;
    } else if constexpr (std::floating_point<T>) {
      return static_cast<double>(member);
    } else if constexpr (std::is_enum_v<T>) {
      const auto index = static_cast<std::size_t>(member);
      return index < choices.size() ? std::string(choices[index]) : std::to_string(index);
    } else {
      return member.empty() ? OptionValue() : member.string();
    }
  }
  template <class T>
  static OptionValue to_value(const std::optional<T>& member, OptionChoices choices) {
    if constexpr (is_struct<T>) {
      return member.has_value();
    } else {
      return member ? to_value(*member, choices) : OptionValue();
    }
  }
  template <class T>
  static OptionValue to_value(const std::vector<T>& member, OptionChoices choices) {
    std::vector<std::string> names;
    for (const T& element : member) names.push_back(std::get<std::string>(to_value(element, choices)));
    return names;
  }

  template <class T>
  static void from_value(T& member, const OptionValue& value, OptionChoices choices) {
    if constexpr (std::same_as<T, bool>) {
      member = std::get<bool>(value);
    } else if constexpr (std::integral<T>) {
      member = static_cast<T>(std::get<std::int64_t>(value));
    } else if constexpr (std::floating_point<T>) {
      member = static_cast<T>(std::get<double>(value));
    } else if constexpr (std::is_enum_v<T>) {
      member = static_cast<T>(std::ranges::find(choices, std::get<std::string>(value)) - choices.begin());
    } else {
      member = std::get<std::string>(value);
    }
  }
  template <class T>
  static void from_value(std::optional<T>& member, const OptionValue& value, OptionChoices choices) {
    if constexpr (is_struct<T>) {
      member = std::get<bool>(value) ? std::optional(T{}) : std::nullopt;
    } else {
      from_value(member.emplace(), value, choices);
    }
  }
  template <class T>
  static void from_value(std::vector<T>& member, const OptionValue& value, OptionChoices choices) {
    member.clear();
    for (const std::string& name : std::get<std::vector<std::string>>(value))
      from_value(member.emplace_back(), name, choices);
  }

  template <class T>
  static OptionValue get_member(const void* member, OptionChoices choices) {
    return to_value(*static_cast<const T*>(member), choices);
  }
  template <class T>
  static void set_member(void* member, const OptionValue& value, OptionChoices choices) {
    from_value(*static_cast<T*>(member), value, choices);
  }

  void* member_;
  OptionValue (*getter_)(const void*, OptionChoices);
  void (*setter_)(void*, const OptionValue&, OptionChoices);
  OptionType type_ = OptionType::flag;
  bool is_optional_ = false;
  OptionChoices choices_;
  std::pair<double, double> limits_ = {-std::numeric_limits<double>::infinity(),
                                       std::numeric_limits<double>::infinity()};
};

/// A set of values of an enumeration that names the consumers of options. It holds values below 32.
class OptionGroupSet {
 public:
  template <class... Group>
    requires(std::is_enum_v<Group> && ...)
  constexpr OptionGroupSet(Group... groups) : bits_((0U | ... | (1U << std::to_underlying(groups)))) {}

  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }
  [[nodiscard]] constexpr bool intersects(OptionGroupSet other) const { return (bits_ & other.bits_) != 0; }
  constexpr void insert(OptionGroupSet other) { bits_ |= other.bits_; }
  constexpr bool operator==(const OptionGroupSet&) const = default;

 private:
  std::uint32_t bits_;
};

/// The values that an option accepts. NaN is never accepted.
struct OptionConstraint {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  bool is_min_exclusive = false;
  bool is_odd = false;
  /// If not empty, the subset of the member's choices that is accepted.
  OptionChoices choices = {};
  /// The name of an option that must not be set together with this one.
  std::string_view excludes = {};
};

/// A row of an option table.
struct Option {
  /// The Python keyword. The command-line flag has hyphens in place of underscores.
  std::string_view name;
  OptionMember member;
  /// The consumers that read the option. A row without any is never rejected as unused, and is in no fingerprint.
  OptionGroupSet groups;
  /// Front ends append the default if it satisfies `constraint`. Any other default is described here.
  std::string_view help;
  OptionConstraint constraint = {};
  /// Set by OptionTable. It is valid even outside `constraint`, where it stands for an automatic choice.
  OptionValue default_value = {};

  [[nodiscard]] bool has_default_value() const { return member.get_value() == default_value; }
  [[nodiscard]] OptionChoices get_accepted_choices() const;
  /// Returns the requirement that `value` violates, such as "must be from 1 to 7", or an empty string.
  [[nodiscard]] std::string find_violation(const OptionValue& value) const;
  /// Throws InputError unless `value` is the default or satisfies the constraint.
  void validate_value(const OptionValue& value) const;
  /// Validates `value`, which must be of the member's type, and stores it in the member.
  void assign_value(const OptionValue& value) const;
};

/// The rows for one instance of an options struct, which must outlive the table.
class OptionTable {
 public:
  /// `list_rows` returns the rows for an instance. The defaults are those of a value-initialized Options.
  template <class Options>
  OptionTable(Options& options, std::vector<Option> (*list_rows)(Options&)) : rows_(list_rows(options)) {
    Options defaults{};
    store_defaults(list_rows(defaults));
  }

  [[nodiscard]] auto begin() const { return rows_.begin(); }
  [[nodiscard]] auto end() const { return rows_.end(); }
  /// Returns nullptr if no row has that name.
  [[nodiscard]] const Option* find_row(std::string_view name) const;

  /// Returns a table of the rows that any of `groups` reads.
  [[nodiscard]] OptionTable select_groups(OptionGroupSet groups) const;
  /// Returns a table without the rows that any of `groups` reads.
  [[nodiscard]] OptionTable exclude_groups(OptionGroupSet groups) const;
  [[nodiscard]] OptionTable select_row(std::string_view name) const;
  [[nodiscard]] OptionTable exclude_row(std::string_view name) const;

  /// Throws InputError for a value that violates its constraint, or a path that does not exist or has the wrong type.
  void validate_values() const;
  /// Throws InputError if an option differs from its default and none of `planned_groups` reads it. `consumer`
  /// completes the message "is not used for ...".
  void reject_unused(OptionGroupSet planned_groups, std::string_view consumer) const;
  /// Returns a `name=value` line for each row. A regular file is represented by a hash of its contents, and a directory
  /// only as set or unset, so that the text does not depend on the working directory.
  [[nodiscard]] std::string serialize_values() const;
  /// Returns the files and directories that are set.
  [[nodiscard]] std::vector<std::filesystem::path> list_paths() const;

 private:
  void store_defaults(const std::vector<Option>& default_rows);

  std::vector<Option> rows_;
};

/// Returns `value` as messages show it: strings are quoted, and numbers have the fewest digits that round-trip.
std::string format_option_value(const OptionValue& value);

}  // namespace rayknit
