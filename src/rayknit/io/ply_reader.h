#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/mesh.h"

namespace rayknit {

struct PlyVertex {
  Vec3d position;
  /// The normal is zero if the file has none.
  Vec3f normal;
  Rgba colour;
};

/// Reads a binary little-endian PLY file that starts with its vertices and optional faces. Properties may have any of
/// the format's types. Unknown properties and later elements are ignored.
class PlyReader {
 public:
  explicit PlyReader(const Path& path);
  ~PlyReader();

  /// Returns all vertices, or a stratified sample of `max_count` if the file has more.
  [[nodiscard]] std::vector<PlyVertex> vertices(const Threads& threads, std::size_t max_count = SIZE_MAX) const;
  [[nodiscard]] std::size_t get_vertex_count() const;
  /// The range must be within the file's vertices. This method is thread-safe.
  [[nodiscard]] std::vector<PlyVertex> read_vertex_range(std::size_t first_index, std::size_t count) const;
  /// A face with more than three vertices becomes a triangle fan.
  [[nodiscard]] Array<Triangle> triangles() const;

 private:
  struct Parser;
  std::unique_ptr<const Parser> parser_;
};

/// A Mesh stores float offsets from its origin, and a PLY file may have more precision than that.
struct PlyMesh {
  Mesh mesh;
  /// The position of each vertex in the model's frame. It is empty if `mesh` represents every position exactly.
  std::vector<Vec3d> precise_positions;
};

/// `origin` becomes the mesh's origin.
PlyMesh make_ply_mesh(std::span<const PlyVertex> vertices, Array<Triangle> triangles, Vec3d origin);

}  // namespace rayknit
