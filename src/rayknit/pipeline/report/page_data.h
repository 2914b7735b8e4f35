#pragma once

// Functions that keep the data of report.html small.

#include <yaml-cpp/binary.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

namespace rayknit::pipeline {

std::string encode_base64(const auto& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return YAML::EncodeBase64(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

/// Returns at most `max_count` evenly spaced indices below `size`.
inline std::vector<std::size_t> sample_indices(std::size_t size, std::size_t max_count) {
  std::vector<std::size_t> indices(std::min(size, max_count));
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = i * size / indices.size();
  return indices;
}

/// Truncates `list` to `max_count` elements, and returns its previous size.
inline std::size_t truncate_json_list(nlohmann::ordered_json& list, std::size_t max_count) {
  const std::size_t count = list.size();
  if (count > max_count) list.erase(list.begin() + static_cast<std::ptrdiff_t>(max_count), list.end());
  return count;
}

}  // namespace rayknit::pipeline
