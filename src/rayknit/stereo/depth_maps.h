#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/scene/image.h"
#include "rayknit/stereo/views.h"

namespace rayknit {

namespace mvs {
struct DepthMapsState;
}

/// The depth maps and the colors of a set of views. They stay on the context's device as far as they fit.
class DepthMaps {
 public:
  /// Imports external depth maps, for fuse() and mesh_of(). `read_map` is called once for each view; the confidence
  /// that it returns is ignored, and may be empty.
  static DepthMaps from(const Context& context, std::vector<StereoView> views, std::span<const Photo> photos,
                        const std::function<DepthMap(int view_index)>& read_map);

  explicit DepthMaps(std::unique_ptr<mvs::DepthMapsState> state);
  DepthMaps(DepthMaps&& other) noexcept;
  DepthMaps& operator=(DepthMaps&& other) noexcept;
  ~DepthMaps();

  /// Copies one view's map into `map`, reusing its memory. If `filtered` is false, the map also contains the pixels
  /// that the filter rejected.
  void download(int view_index, DepthMap& map, bool filtered = true) const;
  /// Returns the maps of all views.
  [[nodiscard]] std::vector<DepthMap> download(bool filtered = true) const;

  [[nodiscard]] const std::vector<StereoView>& views() const;
  [[nodiscard]] const Context& context() const;

  /// For the library's own use. The state caches maps on the device, so reading a map can modify it.
  [[nodiscard]] mvs::DepthMapsState& get_state() const { return *state_; }

 private:
  std::unique_ptr<mvs::DepthMapsState> state_;
};

}  // namespace rayknit
