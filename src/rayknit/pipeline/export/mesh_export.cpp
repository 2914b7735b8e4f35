#include "rayknit/pipeline/export/mesh_export.h"

#include "rayknit/geometry/up_direction.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/io/ply.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/export/local_origin.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/scene/welding.h"

namespace rayknit::pipeline {
namespace {

std::vector<Rotation> read_camera_rotations(const Threads& threads, const Workspace& workspace) {
  std::vector<Rotation> world_from_cameras;
  if (find_colmap_model(workspace.get_model_directory())) {
    for (const PosedImage& image : read_colmap_model(threads, workspace.get_model_directory()).images)
      world_from_cameras.push_back(image.camera_from_world.rotation.inverse());
  } else if (exists(workspace.get_trajectory_path())) {
    for (const TimedPose& pose : read_trajectory(threads, workspace.get_trajectory_path()))
      world_from_cameras.push_back(pose.world_from_camera.rotation);
  }
  return world_from_cameras;
}

/// The distance between the first and the middle vertex estimates the size of the mesh.
Vec3d choose_mesh_origin(Vec3d first_position, Vec3d middle_position) {
  return compute_local_origin(first_position, norm(middle_position - first_position));
}

PlyMesh read_precise_mesh(const Threads& threads, const Path& path) {
  auto [vertices, triangles] = read_mesh_file(threads, path);
  if (triangles.empty()) io::throw_file_error(path, "it has no triangles; pass a mesh such as mesh.ply");
  const Vec3d origin = choose_mesh_origin(vertices.front().position, vertices[vertices.size() / 2].position);
  PlyMesh result = make_ply_mesh(vertices, std::move(triangles), origin);
  result.mesh.coordinate_system = io::read_header_coordinate_system(path);
  return result;
}

}  // namespace

void write_glb_export(const Threads& threads, const Path& path, const ExportMesh& input_mesh) {
  const Vec3d up_direction = input_mesh.mesh.coordinate_system.geodetic_origin
                                 ? Vec3d{0, 0, 1}
                                 : choose_up_direction(input_mesh.report ? &*input_mesh.report : nullptr,
                                                       read_camera_rotations(threads, Workspace(input_mesh.directory)));
  if (input_mesh.textured_mesh) return write_glb(path, *input_mesh.textured_mesh, up_direction);
  write_glb(path, input_mesh.mesh, up_direction);
}

void write_obj_export(const Threads& threads, const Path& path, const ExportMesh& input_mesh) {
  if (input_mesh.textured_mesh) return write_obj(threads, path, *input_mesh.textured_mesh);
  write_obj(threads, path, input_mesh.mesh, input_mesh.precise_positions);
}

void write_stl_export(const Threads& /*threads*/, const Path& path, const ExportMesh& input_mesh) {
  write_stl(path, input_mesh.mesh);
}

Vec3d choose_up_direction(const Report* report, std::span<const Rotation> world_from_cameras) {
  if (report != nullptr && (report->map || report->get_geodetic_origin())) return {0, 0, 1};
  // A phone stores its images in the sensor's orientation, so its cameras do not indicate the up direction.
  if (report != nullptr && report->recording && report->recording->is_y_up) return {0, 1, 0};
  return world_from_cameras.empty() ? gltf_up_direction : estimate_up_direction(world_from_cameras);
}

Path find_mesh_file(const Path& input) {
  Path path = is_directory(input) ? Workspace(input).get_mesh_path() : input;
  if (!exists(path)) io::throw_file_error(path, "there is no mesh; run rayknit reconstruct or mesh first");
  return path;
}

Mesh read_local_mesh(const Threads& threads, const Path& path) { return read_precise_mesh(threads, path).mesh; }

bool try_to_round_like_file(const Threads& threads, Mesh& mesh) {
  const auto round_position = [&](std::size_t i) {
    return cast<float>(mesh.origin + cast<double>(mesh.vertices[i].position));
  };
  const Vec3d origin =
      choose_mesh_origin(cast<double>(round_position(0)), cast<double>(round_position(mesh.vertices.size() / 2)));
  if (norm(origin) > 0 || !floats_serve(threads, mesh)) return false;
  threads.for_each_chunk(mesh.vertices.size(), 1 << 15, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i)
      mesh.vertices[i] = {round_position(i), mesh.vertices[i].colour | rgba(0, 0, 0)};
  });
  mesh.origin = origin;
  mesh.resolution = 0;
  return true;
}

ExportMesh read_export_mesh(const Threads& threads, const Path& path) {
  ExportMesh result{{}, path.parent_path(), read_report(Workspace(path.parent_path()).get_report_path())};
  if (io::to_lower_case(path.extension().string()) == ".glb") {
    result.mesh = merge_parts(result.textured_mesh.emplace(read_textured_glb(path)));
  } else {
    static_cast<PlyMesh&>(result) = read_precise_mesh(threads, path);
  }
  return result;
}

}  // namespace rayknit::pipeline
