#pragma once

#include <memory>
#include <span>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/cloud.h"
#include "rayknit/scene/mesh.h"

namespace rayknit {

namespace io {
class OutputFile;
}

/// Writes binary PLY with x y z nx ny nz red green blue. Positions are doubles if the spacing of floats would exceed a
/// tenth of the cloud's resolution.
void write_ply(const Threads& threads, const Path& path, const Cloud& cloud);

/// Writes binary PLY with x y z red green blue, and triangles. Positions are doubles unless floats_serve() is true.
void write_ply(const Threads& threads, const Path& path, const Mesh& mesh);

/// Returns whether rounding to float moves every vertex by at most a hundredth of the mesh's resolution.
bool floats_serve(const Threads& threads, const Mesh& mesh);

/// Writes the same file incrementally. It appears under its name only at commit().
class MeshFile {
 public:
  MeshFile(const Path& path, std::size_t vertex_count, std::size_t triangle_count, bool has_float_positions,
           const CoordinateSystem& coordinate_system = {});
  ~MeshFile();

  /// The triangles' indices are relative to the tile's first vertex, and may continue into the next tile's vertices.
  void add(const Threads& threads, const Mesh& tile);
  void commit();

 private:
  std::unique_ptr<io::OutputFile> file_;
  bool has_float_positions_;
  std::size_t vertex_end_offset_, triangle_end_offset_;
  std::int32_t written_vertex_count_ = 0;
};

}  // namespace rayknit
