#pragma once

#include <optional>

#include "rayknit/geometry/pose.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/pipeline/report/report.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit::pipeline {

/// The name of the textured model that the format obj adds to a workspace.
inline constexpr std::string_view textured_obj_name = "textured.obj";

struct ExportMesh : PlyMesh {
  /// The directory of the mesh file. If it is a workspace, it has the cameras.
  Path directory;
  /// The report of that workspace.
  std::optional<Report> report = {};
  /// If the file is textured, `mesh` has only its geometry.
  std::optional<TexturedMesh> textured_mesh = {};
};

using MeshWriter = void (*)(const Threads& threads, const Path& path, const ExportMesh& input_mesh);

/// The scene is rotated from the result of choose_up_direction() to +Y up.
void write_glb_export(const Threads& threads, const Path& path, const ExportMesh& input_mesh);
/// A textured mesh also has the files of list_textured_obj_files().
void write_obj_export(const Threads& threads, const Path& path, const ExportMesh& input_mesh);
void write_stl_export(const Threads& threads, const Path& path, const ExportMesh& input_mesh);

/// Returns +Z if `report`, which may be null, shows that the frame is georeferenced or comes from structure from
/// motion. Otherwise it returns the direction that the cameras indicate, or glTF's +Y if there are none.
Vec3d choose_up_direction(const Report* report, std::span<const Rotation> world_from_cameras);

/// Returns the mesh of the workspace `input`, or `input` itself if it is a file. Throws InputError if it does not
/// exist.
Path find_mesh_file(const Path& input);

/// Reads a PLY, OBJ or STL mesh, with an origin from compute_local_origin(). Throws InputError if it has no triangles.
Mesh read_local_mesh(const Threads& threads, const Path& path);

/// Converts `mesh` to what read_local_mesh() returns for its PLY file, if that gives the same file again. Otherwise it
/// returns false and changes nothing.
bool try_to_round_like_file(const Threads& threads, Mesh& mesh);

/// Reads such a mesh with its exact positions, or a textured GLB file, and the report in its directory.
ExportMesh read_export_mesh(const Threads& threads, const Path& path);

}  // namespace rayknit::pipeline
