#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/append.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/io/file/text_writer.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/scene/welding.h"

namespace rayknit {

void write_obj(const Threads& threads, const Path& path, const Mesh& mesh, std::span<const Vec3d> precise_positions) {
  if (!precise_positions.empty() && precise_positions.size() != mesh.vertices.size()) {
    throw InputError(fmt::format("precise_positions has {} entries, but the mesh has {} vertices",
                                 precise_positions.size(), mesh.vertices.size()));
  }
  io::OutputFile file(path);
  io::TextWriter writer(threads, file, io::TextWriter::Compression::none);
  writer.write(io::format_coordinate_system_comment("#", mesh.coordinate_system));
  writer.write_records(mesh.vertices.size(), [&](std::string& text, std::size_t i) {
    const MeshVertex& vertex = mesh.vertices[i];
    const Vec3d position =
        precise_positions.empty() ? mesh.origin + cast<double>(vertex.position) : precise_positions[i];
    const auto get_channel = [&](int channel) { return (vertex.colour >> 8 * channel & 255) / 255.; };
    text += fmt::format("v {:.12g} {:.12g} {:.12g} {:.3f} {:.3f} {:.3f}\n", position.x, position.y, position.z,
                        get_channel(0), get_channel(1), get_channel(2));
  });
  writer.write_records(mesh.triangles.size(), [&](std::string& text, std::size_t i) {
    const Triangle& triangle = mesh.triangles[i];
    io::append_formatted(text, FMT_COMPILE("f {} {} {}\n"), triangle[0] + 1L, triangle[1] + 1L, triangle[2] + 1L);
  });
  file.commit();
}

std::vector<Path> list_textured_obj_files(const Path& path, std::size_t part_count) {
  // Readers split the names in OBJ and MTL files at spaces, and some treat # as the start of a comment.
  std::string stem = path.stem().string();
  std::ranges::replace_if(stem, [](unsigned char c) { return c <= ' ' || c == '#'; }, '_');
  std::vector<Path> paths = {path, path.parent_path() / (stem + ".mtl")};
  for (std::size_t i = 0; i < part_count; ++i) paths.push_back(path.parent_path() / fmt::format("{}_{}.jpg", stem, i));
  return paths;
}

void write_obj(const Threads& threads, const Path& path, const TexturedMesh& mesh) {
  const std::vector<Path> paths = list_textured_obj_files(path, mesh.parts.size());
  io::OutputFileGroup files;
  io::TextWriter writer(threads, files.add_file(path), io::TextWriter::Compression::none);
  writer.write(io::format_coordinate_system_comment("#", mesh.coordinate_system));
  writer.write(fmt::format("mtllib {}\n", paths[1].filename().string()));

  // OBJ indexes positions and texture coordinates separately, so the mesh stays connected across its seams.
  std::vector<Vec3f> positions;
  for (const TexturedPart& part : mesh.parts) {
    for (const TexturedVertex& vertex : part.vertices) positions.push_back(vertex.position);
  }
  const std::vector<std::int32_t> position_indices = remove_duplicate_positions(positions);
  writer.write_records(positions.size(), [&](std::string& text, std::size_t i) {
    const Vec3d position = mesh.origin + cast<double>(positions[i]);
    text += fmt::format("v {:.12g} {:.12g} {:.12g}\n", position.x, position.y, position.z);
  });

  std::string materials;
  for (std::size_t part_index = 0, first_vertex = 0; part_index < mesh.parts.size(); ++part_index) {
    const TexturedPart& part = mesh.parts[part_index];
    writer.write_records(part.vertices.size(), [&](std::string& text, std::size_t i) {
      const auto [u, v] = part.vertices[i].texture_coordinates;
      text += fmt::format("vt {:.7f} {:.7f}\n", u, 1. - v);
    });
    writer.write(fmt::format("usemtl atlas_{}\n", part_index));
    writer.write_records(part.triangles.size(), [&](std::string& text, std::size_t i) {
      text += 'f';
      for (const std::int32_t index : part.triangles[i]) {
        io::append_formatted(text, FMT_COMPILE(" {}/{}"), position_indices[first_vertex + index] + 1L,
                             first_vertex + index + 1);
      }
      text += '\n';
    });
    first_vertex += part.vertices.size();
    const Path& image_path = paths[2 + part_index];
    files.add_file(image_path).write_at(0, std::as_bytes(std::span(part.jpeg)));
    materials += fmt::format("newmtl atlas_{}\nKa 1 1 1\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {}\n", part_index,
                             image_path.filename().string());
  }
  files.add_file(paths[1]).write_at(0, std::as_bytes(std::span(materials)));
  files.commit();
}

void write_obj(const Threads& threads, const Path& path, std::span<const PlyVertex> vertices,
               std::span<const Triangle> triangles) {
  const PlyMesh ply_mesh = make_ply_mesh(vertices, {triangles.begin(), triangles.end()}, {0, 0, 0});
  write_obj(threads, path, ply_mesh.mesh, ply_mesh.precise_positions);
}

}  // namespace rayknit
