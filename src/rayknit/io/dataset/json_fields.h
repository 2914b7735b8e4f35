#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "rayknit/io/file/file_error.h"

namespace rayknit::io {

/// The top-level fields of a JSON file. Every error is an InputError with the path and the key.
class JsonFields {
 public:
  JsonFields(Path path, std::string_view text) : path_(std::move(path)) {
    try {
      json_ = nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
    } catch (const nlohmann::json::exception& error) {
      throw_file_error(path_, fmt::format("invalid JSON: {}", error.what()));
    }
  }

  template <class T = double>
  [[nodiscard]] T get_value(const std::string& key) const {
    if (!json_.contains(key)) throw_file_error(path_, fmt::format("the key \"{}\" is missing", key));
    try {
      return json_.at(key).get<T>();
    } catch (const nlohmann::json::exception& error) {
      throw_file_error(path_, fmt::format("the value of \"{}\" is invalid: {}", key, error.what()));
    }
  }

  template <class T>
  [[nodiscard]] T get_value_or(const std::string& key, const T& default_value) const {
    return json_.contains(key) ? get_value<T>(key) : default_value;
  }

  /// Returns a width or a height, clamped to a range that cannot overflow.
  [[nodiscard]] int get_image_side(const std::string& key) const {
    return static_cast<int>(std::clamp(get_value(key), 0., 1e6));
  }
  [[nodiscard]] bool contains(const std::string& key) const { return json_.contains(key); }

 private:
  Path path_;
  nlohmann::json json_;
};

}  // namespace rayknit::io
