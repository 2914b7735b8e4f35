#include "rayknit/surface/refinement/refine_tiles.h"

#include "rayknit/compute/launch.h"
#include "rayknit/core/timer.h"
#include "rayknit/surface/refinement/kernel_args.h"
#include "rayknit/surface/views/view_culling.h"

namespace rayknit::surface {
namespace {

/// The Gauss-Newton steps start within a pixel or two of the minimum. More of them only fit noise.
constexpr int refinement_pass_count = 3;
/// The normals and the smoothing term depend on two rings of neighbors, and each iteration on one more.
constexpr int jacobi_iteration_count = voxels_per_side - 2;
/// In a pass, tangential smoothing moves a vertex by less than a voxel, and the displacement by at most half of one.
constexpr double max_pass_motion_voxels = 2;
/// The mesh takes 40 bytes on the host, and its refinement 150. The rest allows for a larger next tile.
constexpr std::size_t refinement_bytes_per_vertex = 256;

/// A mesh on the device, with the arrays of its refinement.
class MeshRefiner {
 public:
  /// `mesh` must have a triangle.
  MeshRefiner(const Context& context, const VolumeOptions& volume, const Mesh& mesh)
      : context_(context),
        grid_(make_item_grid(mesh.vertices.size())),
        padded_count_(pad_item_count(mesh.vertices.size())),
        starts_(context, padded_count_ + 1),
        next_(context, pad_item_count(3 * mesh.triangles.size())),
        previous_(context, next_.size()) {
    const VertexFans fans{starts_.data(), next_.data(), previous_.data()};
    list_fans(mesh, fans);
    float4s_ = {context, 3 * padded_count_};
    sums_ = {context, RefinementPass::sum_count * padded_count_};
    pass_ = {.grid = {narrow(volume.voxel_size), {narrow(volume.contraction_radius)}},
             .fans = fans,
             .vertices = float4s_.data(),
             .points = float4s_.data() + padded_count_,
             .normals = float4s_.data() + 2 * padded_count_,
             .sums = {}};
    for (int i = 0; i < RefinementPass::sum_count; ++i) pass_.sums[i] = sums_.data() + i * padded_count_;
    context.backend().upload(pass_.vertices, mesh.vertices.data(), mesh.vertices.size() * sizeof(MeshVertex));
  }

  /// Calls on_batch(completed_fraction) after each batch of views.
  void run_pass(ViewCulling& culling, auto on_batch) {
    launch(context_, grid_, ComputeVertexFrames{pass_});
    culling.visit_batches(SurfaceViews::Contents::images_and_intensities, [&](const ViewBatch& batch, double fraction) {
      launch(context_, batch.get_grid(), AccumulateViews{pass_, batch});
      on_batch(fraction);
    });
    displace_vertices();
  }

  void download_vertices(Mesh& mesh) const {
    context_.backend().download(mesh.vertices.data(), pass_.vertices, mesh.vertices.size() * sizeof(MeshVertex));
  }

 private:
  void list_fans(const Mesh& mesh, const VertexFans& fans) {
    const auto corner_count = static_cast<int>(3 * mesh.triangles.size());
    const Buffer<std::int32_t> corners(context_, corner_count);
    context_.backend().upload(corners.data(), mesh.triangles.data(), mesh.triangles.size() * sizeof(Triangle));
    context_.backend().order_by_key(corners.data(), 1, corner_count, static_cast<int>(padded_count_), next_.data(),
                                    starts_.data());
    launch(context_, make_item_grid(corner_count), ListFanEdges{corners.data(), corner_count, fans});
  }

  void displace_vertices() {
    // The system and its iterates replace sums that are no longer needed.
    const DisplacementSystem system{pass_.sums[RefinementPass::w], pass_.sums[RefinementPass::wi]};
    launch(context_, grid_, FormDisplacementSystem{pass_, system});
    const float* displacements = system.offsets;
    for (int i = 0; i < jacobi_iteration_count; ++i) {
      float* const output = pass_.sums[i % 2 == 0 ? RefinementPass::wig : RefinementPass::wgg];
      launch(context_, grid_, RelaxDisplacements{pass_.fans, system, displacements, output});
      displacements = output;
    }
    launch(context_, grid_, DisplaceVertices{pass_, displacements});
  }

  const Context& context_;
  Grid grid_;
  std::size_t padded_count_;
  Buffer<std::int32_t> starts_, next_, previous_;
  Buffer<Float4> float4s_;
  Buffer<float> sums_;
  RefinementPass pass_{};
};

}  // namespace

void refine_tiles(const Context& context, const Communicator& communicator, SurfaceViews& views, MeshTiles& tiles,
                  const std::function<void(std::size_t)>& reserve_memory) {
  const Timer timer;
  // Counts the passes over a window that this rank has completed.
  double completed_count = 0;
  const double window_count = std::ceil(static_cast<double>(tiles.get_tile_count()) / communicator.size());
  const auto report_progress = [&](double fraction) {
    context.report_progress("mesh", std::lerp(integration_progress, refinement_progress,
                                              (completed_count + fraction) / (window_count * refinement_pass_count)));
  };
  const auto run_passes = [&](Mesh& mesh, int pass_count) {
    if (mesh.triangles.empty()) return;
    reserve_memory(refinement_bytes_per_vertex * mesh.vertices.size());
    MeshRefiner refiner(context, tiles.get_volume_options(), mesh);
    ViewCulling culling(
        context, tiles.get_volume_options(), views, mesh.vertices.size(),
        [&](std::size_t i) { return mesh.vertices[i].position; }, pass_count * max_pass_motion_voxels);
    for (int pass = 0; pass < pass_count; ++pass, ++completed_count) refiner.run_pass(culling, report_progress);
    refiner.download_vertices(mesh);
  };
  if (tiles.get_tile_count() > 1) {
    for (int pass = 0; pass < refinement_pass_count; ++pass)
      tiles.edit_windows(communicator, [&](Mesh& window) { run_passes(window, 1); });
  } else if (Mesh* mesh = tiles.get_single_tile()) {
    run_passes(*mesh, refinement_pass_count);
  }
  tiles.refinement_seconds = timer.get_elapsed_seconds();
}

}  // namespace rayknit::surface
