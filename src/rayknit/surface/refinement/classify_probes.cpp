#include "rayknit/surface/refinement/classify_probes.h"

#include "rayknit/compute/launch.h"
#include "rayknit/surface/refinement/kernel_args.h"
#include "rayknit/surface/views/view_culling.h"

namespace rayknit::surface {
namespace {

meshing::ProbeResult classify_votes(int surface_count, int free_space_count, int blank_count) {
  using enum meshing::ProbeResult;
  if (surface_count + free_space_count + blank_count == 0) return unobserved;
  if (free_space_count >= surface_count + blank_count) return free_space;
  return blank_count > surface_count ? blank : surface;
}

/// Returns the three arrays of VoteOnProbes, consecutively and with their padding.
Array<std::int32_t> count_votes(const Context& context, const VolumeOptions& volume, SurfaceViews& views,
                                std::span<const meshing::SurfaceProbe> probes) {
  const VoxelGrid grid{narrow(volume.voxel_size), {narrow(volume.contraction_radius)}};
  const auto expand_point = [&](Vec3f point) { return grid.contraction.expand_point(grid.voxel_size * point); };
  Buffer<Float4> points(context, 4 * pad_item_count(probes.size()));
  points.upload_from(4 * probes.size(), [&](std::size_t begin, std::size_t end, Float4* destination) {
    for (std::size_t i = begin; i < end; ++i) {
      const meshing::SurfaceProbe& probe = probes[i / 4];
      const Vec3f point = expand_point(i % 4 == 0 ? probe.position : probe.anchors[i % 4 - 1]);
      *destination++ = {point.x, point.y, point.z,
                        std::array{0.f, probe.normal.x, probe.normal.y, probe.normal.z}[i % 4]};
    }
  });
  const std::size_t stride = pad_item_count(probes.size());
  const Buffer<std::int32_t> votes(context, 3 * stride);
  ViewCulling culling(
      context, volume, views, probes.size(), [&](std::size_t i) { return expand_point(probes[i].position); }, 1);
  culling.visit_batches(SurfaceViews::Contents::images, [&](const ViewBatch& batch, double /*fraction*/) {
    launch(context, batch.get_grid(),
           VoteOnProbes{grid, points.data(), batch, votes.data(), votes.data() + stride, votes.data() + 2 * stride});
  });
  return votes.download_first(votes.size());
}

}  // namespace

std::vector<meshing::ProbeResult> classify_probes(const Context& context, const VolumeOptions& volume,
                                                  SurfaceViews& views, std::span<const meshing::SurfaceProbe> probes) {
  // A batch takes at most an eighth of the budget.
  const std::size_t batch_size = max(context.memory() / 8 / (6 * sizeof(Float4)), std::size_t{item_row_size});
  std::vector<meshing::ProbeResult> results;
  results.reserve(probes.size());
  for (std::size_t first = 0; first < probes.size(); first += batch_size) {
    const std::size_t count = min(batch_size, probes.size() - first), stride = pad_item_count(count);
    const Array<std::int32_t> votes = count_votes(context, volume, views, probes.subspan(first, count));
    for (std::size_t i = 0; i < count; ++i)
      results.push_back(classify_votes(votes[i], votes[stride + i], votes[2 * stride + i]));
  }
  return results;
}

}  // namespace rayknit::surface
