#pragma once

#include <mutex>

#include "rayknit/io/file.h"
#include "rayknit/mesh/texture/clusters.h"

namespace rayknit::pipeline {

/// Replaces depth maps by renders of a mesh, which agree between views and cover the holes that meshing closed.
class MeshDepthRenderer {
 public:
  MeshDepthRenderer(const Context& context, const Path& mesh_path);

  /// Stores the mesh's depth in `depth`, except where the mesh is absent or a measured depth clearly differs, as it
  /// does for an object that was cropped. A map without any depth has a wrong pose, and stays empty. Any thread may
  /// call it.
  void complete_depth(const Pinhole& camera, const Pose& camera_from_world, Image<float>& depth) const;

 private:
  const Context& context_;
  texturing::ClusteredMesh mesh_;
  mutable std::mutex device_mutex_;
};

}  // namespace rayknit::pipeline
