#pragma once

#include <cstdint>
#include <vector>

namespace rayknit {

/// The user's constraints on the source views of one image.
struct SourceRule {
  /// If false, the image needs a depth map only where it is a source of another image.
  bool is_reference = false;
  /// If true, the image is neither a reference nor a source.
  bool is_left_out = false;
  /// The maximum number of sources.
  std::size_t most = SIZE_MAX;
  /// The sorted indices into Model::images of the permitted sources. If empty, all images are permitted.
  std::vector<int> allowed = {};
};

}  // namespace rayknit
