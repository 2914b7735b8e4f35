#include "rayknit/pipeline/stages/mesh_output.h"

#include "rayknit/io/ply.h"
#include "rayknit/pipeline/export/mesh_export.h"
#include "rayknit/pipeline/options/crop_option.h"

namespace rayknit::pipeline {
namespace {

/// Returns the minimum and then the maximum corner of the axis-aligned box around `box`.
std::vector<double> list_box_limits(const meshing::OrientedBox& box) {
  const surface::Bounds local{-box.half_extent, box.half_extent};
  surface::Bounds bounds;
  for (int i = 0; i < 8; ++i) bounds.add_point(box.center + box.axes * local.get_corner(i));
  const auto [low, high] = bounds;
  return {low.x, low.y, low.z, high.x, high.y, high.z};
}

void stream_mesh_to_file(const Threads& threads, const Path& path, const surface::ClosedMesh& mesh,
                         const CoordinateSystem& coordinate_system) {
  bool fits_floats = true;
  mesh.for_each_tile([&](const Mesh& tile) { fits_floats = fits_floats && floats_serve(threads, tile); });
  MeshFile file(path, mesh.get_summary().vertex_count, mesh.get_summary().triangle_count, fits_floats,
                coordinate_system);
  mesh.for_each_tile([&](const Mesh& tile) { file.add(threads, tile); });
  file.commit();
}

/// Several ranks read the mesh from its file. One keeps it if it takes a small part of the memory.
bool should_keep_mesh(const StageRunner& runner, const surface::ClosedMeshSummary& summary) {
  const Context& context = runner.get_context();
  const std::size_t bytes = sizeof(MeshVertex) * summary.vertex_count + sizeof(Triangle) * summary.triangle_count;
  return runner.has_stage("texture") && context.get_communicator().size() == 1 &&
         bytes < context.get_remaining_host_memory() / 8;
}

}  // namespace

surface::MeshingOptions make_meshing_options(const StageRunner& runner,
                                             const std::function<meshing::OrientedBox()>& find_subject) {
  const SurfaceOptions& options = runner.get_options().surface;
  const CropOption crop = parse_crop_option(options.crop);
  surface::MeshingOptions result{.voxel_size = options.tracker.voxel_size, .is_watertight = options.watertight};
  if (crop.mode == CropOption::Mode::subject) result.crop_box = find_subject();
  if (crop.mode == CropOption::Mode::box)
    result.crop_box = meshing::OrientedBox::from_corners(crop.min_corner, crop.max_corner);
  return result;
}

void MeshOutput::write_in_background(StageRunner& runner, std::shared_ptr<const Mesh> mesh) {
  auto write_file = [mesh = std::move(mesh), path = runner.open_staging_workspace().get_mesh_path(),
                     name = runner.get_output_names().get_mesh_path(), log = runner.get_staged_file_log()]() mutable {
    MeshFile file(path, mesh->vertices.size(), mesh->triangles.size(), true, mesh->coordinate_system);
    file.add(Threads(1), *std::exchange(mesh, {}));
    file.commit();
    log.append({&name, 1});
  };
  pending_write_ = std::async(std::launch::async, std::move(write_file));
  runner.add_pending_write([this] { pending_write_.get(); });
}

void MeshOutput::write(StageRunner& runner, const surface::ClosedMesh& mesh, const surface::MeshingOptions& options,
                       double seconds, std::size_t frame_count) {
  const surface::MeshTiles& tiles = mesh.get_tiles();
  const surface::ClosedMeshSummary& summary = mesh.get_summary();
  runner.get_data().report.mesh = {
      .seconds = seconds,
      .extraction_seconds = tiles.extraction_seconds,
      .frames = frame_count,
      .voxel_size = tiles.get_volume_options().voxel_size,
      .vertices = summary.vertex_count,
      .triangles = summary.triangle_count,
      .removed_triangles = tiles.get_removed_triangle_count(),
      .tiles = tiles.get_tile_count(),
      .boundary_edge_count = summary.boundary_edge_count,
      .filled_triangle_count = summary.filled_triangle_count,
      .cropped_triangle_count = summary.cropped_triangle_count,
      .closing_seconds = summary.closing_seconds,
      .refinement_seconds = tiles.refinement_seconds,
      .crop_box = options.crop_box ? list_box_limits(*options.crop_box) : std::vector<double>()};
  const std::optional<StereoPlan>& plan = runner.get_data().plan;
  const CoordinateSystem coordinate_system = plan ? plan->model.coordinate_system : CoordinateSystem();
  const Threads& threads = runner.get_context().threads();
  const Path path = runner.open_staging_workspace().get_mesh_path();
  if (!should_keep_mesh(runner, summary)) return stream_mesh_to_file(threads, path, mesh, coordinate_system);
  const auto whole_mesh = std::make_shared<Mesh>(mesh.assemble());
  whole_mesh->coordinate_system = coordinate_system;
  if (!try_to_round_like_file(threads, *whole_mesh)) return write_ply(threads, path, *whole_mesh);
  runner.get_data().mesh = whole_mesh;
  write_in_background(runner, whole_mesh);
}

}  // namespace rayknit::pipeline
