#pragma once

// Readers and writers of meshes with vertex colors or textures. Positions are in the model's frame.

#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit {

inline constexpr Vec3d gltf_up_direction{0, 1, 0};

/// Writes binary glTF 2.0. The vertices keep their float offsets, and `mesh.origin` is the translation of their node.
/// Unless `up_direction`, a vector in the model's frame, is glTF's +Y, a root node above it rotates the scene to +Y up.
/// Throws InputError if the file would exceed the format's limit of 4 GiB.
void write_glb(const Path& path, const Mesh& mesh, Vec3d up_direction = gltf_up_direction);

/// Writes Wavefront OBJ, with each vertex's color after its position. `precise_positions` is empty, or has a position
/// for each vertex that replaces the mesh's; see PlyMesh.
void write_obj(const Threads& threads, const Path& path, const Mesh& mesh,
               std::span<const Vec3d> precise_positions = {});

/// Writes binary STL, which has no colors. Its positions are floats, so they are relative to `mesh.origin`.
void write_stl(const Path& path, const Mesh& mesh);

/// Writes binary glTF 2.0 as above, with one unlit primitive for each part.
void write_glb(const Path& path, const TexturedMesh& mesh, Vec3d up_direction = gltf_up_direction);

/// Reads a file that write_glb() wrote from a TexturedMesh. Throws InputError for a file with another layout.
TexturedMesh read_textured_glb(const Path& path);

/// Writes Wavefront OBJ, and beside it the files that list_textured_obj_files() names.
void write_obj(const Threads& threads, const Path& path, const TexturedMesh& mesh);

/// Returns `path`, the path of its material library, and that of each part's JPEG file.
std::vector<Path> list_textured_obj_files(const Path& path, std::size_t part_count);

/// The contents of a mesh file. The vertices are as stored, so some may be duplicates or unused.
struct MeshFileContents {
  std::vector<PlyVertex> vertices;
  Array<Triangle> triangles;
};

/// Reads the geometry and the vertex colors of a PLY, OBJ or STL file, binary or text, selected by its extension. A
/// polygon becomes a triangle fan. Throws InputError if the file is invalid.
MeshFileContents read_mesh_file(const Threads& threads, const Path& path);

// These overloads write the same files from the results of PlyReader.

void write_glb(const Path& path, std::span<const PlyVertex> vertices, std::span<const Triangle> triangles,
               Vec3d origin);
void write_obj(const Threads& threads, const Path& path, std::span<const PlyVertex> vertices,
               std::span<const Triangle> triangles);

}  // namespace rayknit
