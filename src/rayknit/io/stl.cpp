#include <fmt/format.h>

#include <cstring>

#include "rayknit/io/file/output_file.h"
#include "rayknit/io/mesh_formats.h"

namespace rayknit {

void write_stl(const Path& path, const Mesh& mesh) {
  // A record has the normal, three corners and two unused bytes.
  constexpr std::size_t header_bytes = 80, record_bytes = 50, chunk_size = 65536;
  // A header that starts with "solid" would announce the text format.
  std::string bytes =
      fmt::format("rayknit, origin {:.12g} {:.12g} {:.12g}", mesh.origin.x, mesh.origin.y, mesh.origin.z);
  bytes.resize(header_bytes, ' ');
  const auto triangle_count = static_cast<std::uint32_t>(mesh.triangles.size());
  bytes.append(reinterpret_cast<const char*>(&triangle_count), sizeof triangle_count);
  io::OutputFile file(path);
  file.write_at(0, std::as_bytes(std::span(bytes)));
  for (std::size_t begin = 0, offset = bytes.size(); begin < triangle_count;
       begin += chunk_size, offset += bytes.size()) {
    const auto triangles = std::span(mesh.triangles).subspan(begin, min(chunk_size, triangle_count - begin));
    bytes.assign(triangles.size() * record_bytes, '\0');
    for (char* record = bytes.data(); const Triangle& triangle : triangles) {
      const Vec3f a = mesh.vertices[triangle[0]].position, b = mesh.vertices[triangle[1]].position,
                  c = mesh.vertices[triangle[2]].position;
      const Vec3f normal = cross(b - a, c - a);
      const std::array vectors = {std::isnormal(norm(normal)) ? normalized(normal) : Vec3f{0, 0, 0}, a, b, c};
      std::memcpy(record, vectors.data(), sizeof vectors);
      record += record_bytes;
    }
    file.write_at(offset, std::as_bytes(std::span(bytes)));
  }
  file.commit();
}

}  // namespace rayknit
