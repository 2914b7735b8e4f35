#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

namespace rayknit::pipeline {

/// Copies fields between a struct and a JSON object, in either direction, so that one list of fields serves both
/// writing and parsing. Parsing throws nlohmann::json::exception for a key that is missing or has the wrong type,
/// and std::invalid_argument for an unknown name or a misplaced value. Writing modifies no member.
class FieldMapper {
 public:
  using Json = nlohmann::ordered_json;
  enum class Direction { write, parse };

  FieldMapper(Json& object, Direction direction) : object_(object), direction_(direction) {}

  [[nodiscard]] bool is_parsing() const { return direction_ == Direction::parse; }

  /// Returns whether the fields that `key` marks are present: `is_present` when writing, and whether the object has
  /// `key` when parsing.
  [[nodiscard]] bool has_field(const char* key, bool is_present) const {
    return is_parsing() ? object_.contains(key) : is_present;
  }

  /// `member` is a bool, a number, a string, or a vector of those.
  template <class T>
  void map_value(const char* key, T& member) {
    if (is_parsing()) {
      object_.at(key).get_to(member);
    } else {
      object_[key] = member;
    }
  }

  /// JSON has no infinity or NaN; they are written as null.
  void map_value(const char* key, double& member) {
    if (is_parsing() && object_.at(key).is_null()) {
      member = std::numeric_limits<double>::quiet_NaN();
    } else {
      map_value<double>(key, member);
    }
  }

  /// Maps values from 0 to 1. They are written with three decimals, and a positive one stays positive.
  void map_fractions(const char* key, std::vector<float>& member) {
    if (is_parsing()) return map_value(key, member);
    Json& array = object_[key] = Json::array();
    for (const double fraction : member)
      array.push_back(fraction > 0 ? std::max(1., std::round(1000 * fraction)) / 1000 : 0.);
  }

  /// Writes a value that is computed from other fields, and ignores it when parsing.
  void map_derived(const char* key, auto compute_value) {
    if (!is_parsing()) object_[key] = compute_value();
  }

  /// Maps one of `names`, which must have static storage.
  void map_name(const char* key, std::string_view& member, std::span<const std::string_view> names) {
    if (is_parsing()) {
      member = names[parse_name_index(key, names)];
    } else {
      object_[key] = member;
    }
  }

  /// Maps an enumeration to the entry of `names` at its index.
  template <class Enum>
  void map_choice(const char* key, Enum& member, std::span<const std::string_view> names) {
    if (is_parsing()) {
      member = static_cast<Enum>(parse_name_index(key, names));
    } else {
      object_[key] = names[static_cast<std::size_t>(member)];
    }
  }

  /// Returns the mapper of the nested object `key`. It is valid until another key is added to this object.
  [[nodiscard]] FieldMapper enter_object(const char* key) {
    if (!is_parsing()) object_[key] = Json::object();
    if (!object_.at(key).is_object()) throw std::invalid_argument(key);
    return {object_[key], direction_};
  }

  /// Maps a nested object that may be absent by calling map_fields(mapper, *member).
  template <class T>
  void map_optional(const char* key, std::optional<T>& member, void (*map_fields)(FieldMapper, T&)) {
    if (!has_field(key, member.has_value())) return;
    if (is_parsing()) member = T{};
    map_fields(enter_object(key), *member);
  }

  /// Maps an array of objects by calling map_element(mapper, index). When parsing, `elements` is resized first.
  template <class T>
  void map_array(const char* key, std::vector<T>& elements, auto map_element) {
    if (is_parsing()) {
      elements.resize(object_.at(key).size());
    } else {
      object_[key] = Json::array_t(elements.size(), Json::object());
    }
    Json& array = object_.at(key);
    for (std::size_t i = 0; i < elements.size(); ++i) map_element(FieldMapper(array.at(i), direction_), i);
  }

 private:
  [[nodiscard]] std::size_t parse_name_index(const char* key, std::span<const std::string_view> names) const {
    const auto name = std::ranges::find(names, object_.at(key).get<std::string>());
    if (name == names.end()) throw std::invalid_argument(key);
    return name - names.begin();
  }

  Json& object_;
  Direction direction_;
};

}  // namespace rayknit::pipeline
