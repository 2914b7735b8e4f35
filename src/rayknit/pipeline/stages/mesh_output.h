#pragma once

// What the mesh stages of depth maps and of RGB-D recordings share.

#include <future>

#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/surface/meshing/closed_mesh.h"

namespace rayknit::pipeline {

/// Returns the options of the run. find_subject() is called if `crop` is "auto".
surface::MeshingOptions make_meshing_options(const StageRunner& runner,
                                             const std::function<meshing::OrientedBox()>& find_subject);

/// A member of a stage. Its destructor waits for its background thread.
class MeshOutput {
 public:
  /// Writes mesh.ply, and reports it. `seconds` is the stage's time so far, and `frame_count` the number of fused
  /// views. If the texture stage can take the mesh from memory, the file is written while that stage runs.
  void write(StageRunner& runner, const surface::ClosedMesh& mesh, const surface::MeshingOptions& options,
             double seconds, std::size_t frame_count);

 private:
  void write_in_background(StageRunner& runner, std::shared_ptr<const Mesh> mesh);

  std::future<void> pending_write_;
};

}  // namespace rayknit::pipeline
