#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/io/mesh_formats.h"

namespace rayknit {
namespace {

constexpr Rgba default_vertex_color = rgba(128, 128, 128);

std::string read_file_start(const Path& path, std::size_t max_bytes) {
  const io::InputFile file(path);
  std::string bytes(min(file.size(), max_bytes), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Vec3d read_text_vector(io::TextReader& reader, std::string_view description) {
  return {reader.read_number<double>(description), reader.read_number<double>(description),
          reader.read_number<double>(description)};
}

void skip_rest_of_line(io::TextReader& reader) {
  if (!reader.peek_line().empty()) reader.read_rest_of_line("the rest of the line");
}

/// `levels` range from 0 to 255.
Rgba round_vertex_color(Vec3d levels) {
  const auto round_level = [](double level) { return static_cast<unsigned>(std::lround(clamp(level, 0, 255))); };
  return rgba(round_level(levels.x), round_level(levels.y), round_level(levels.z));
}

void append_triangle_fan(const io::TextReader& reader, std::span<const std::int32_t> polygon,
                         Array<Triangle>& triangles) {
  if (polygon.size() < 3)
    reader.throw_error(fmt::format("a face has {} vertices, and needs at least 3", polygon.size()));
  for (std::size_t i = 2; i < polygon.size(); ++i) triangles.push_back({polygon[0], polygon[i - 1], polygon[i]});
}

/// Reads a corner `v`, `v/vt`, `v//vn` or `v/vt/vn`. A negative index counts back from the last vertex.
std::int32_t read_obj_corner(io::TextReader& reader, std::ptrdiff_t vertex_count) {
  const std::string_view token = reader.read_token("a face's corner");
  std::int32_t index = 0;
  const std::string_view digits = token.substr(0, token.find_first_of("/#"));
  if (std::from_chars(digits.begin(), digits.end(), index).ptr != digits.end() || index == 0 || index > vertex_count ||
      index < -vertex_count)
    reader.throw_error(fmt::format("the corner '{:.40}' names none of the {} vertices before it", token, vertex_count));
  return static_cast<std::int32_t>(index > 0 ? index - 1 : vertex_count + index);
}

MeshFileContents read_obj_file(const Threads& threads, const Path& path) {
  MeshFileContents mesh;
  io::TextReader reader(threads, path);
  std::vector<std::int32_t> polygon;
  for (; reader.read_next_line(); skip_rest_of_line(reader)) {
    const std::string_view keyword = reader.read_token("a keyword");
    const auto has_field = [&] { return !reader.peek_line().empty() && !reader.peek_line().starts_with('#'); };
    if (keyword == "v") {
      PlyVertex vertex{read_text_vector(reader, "a coordinate"), {0, 0, 0}, default_vertex_color};
      // A color has three more numbers, and a weight one.
      std::array<double, 3> color{};
      std::size_t count = 0;
      while (count < color.size() && has_field()) color.at(count++) = reader.read_number<double>("a color");
      if (count == color.size()) vertex.colour = round_vertex_color(255. * Vec3d{color[0], color[1], color[2]});
      mesh.vertices.push_back(vertex);
    } else if (keyword == "f") {
      polygon.clear();
      while (has_field()) polygon.push_back(read_obj_corner(reader, std::ssize(mesh.vertices)));
      append_triangle_fan(reader, polygon, mesh.triangles);
    }
  }
  return mesh;
}

struct TextPlyElement {
  struct Property {
    std::string_view name;
    bool is_list;
    /// Converts a color of the property's type to the range from 0 to 255.
    double color_scale;
  };
  std::string_view name;
  std::size_t count;
  std::vector<Property> properties = {};
};

double get_text_ply_color_scale(std::string_view type) {
  if (type.starts_with("float") || type == "double") return 255;
  return type == "ushort" || type == "uint16" ? 1. / 257 : 1;
}

std::vector<TextPlyElement> read_text_ply_header(io::TextReader& reader) {
  std::vector<TextPlyElement> elements;
  for (;; skip_rest_of_line(reader)) {
    reader.require_line("end_header");
    const std::string_view keyword = reader.read_token("a keyword");
    if (keyword == "end_header") return elements;
    if (keyword == "element") {
      elements.push_back({reader.read_token("an element's name"), reader.read_count("an element's count", 2)});
    } else if (keyword == "property" && !elements.empty()) {
      const std::string_view type = reader.read_token("a property's type");
      const bool is_list = type == "list";
      for (int i = 0; is_list && i < 2; ++i) reader.read_token("a list's type");
      std::string_view name = reader.read_token("a property's name");
      if (constexpr std::string_view prefix = "diffuse_"; name.starts_with(prefix)) name.remove_prefix(prefix.size());
      elements.back().properties.push_back({name, is_list, get_text_ply_color_scale(type)});
    }
  }
}

/// Reads one line, and appends it to `mesh` if it is a vertex or a face.
void read_text_ply_record(io::TextReader& reader, const TextPlyElement& element, MeshFileContents& mesh) {
  constexpr std::array<std::string_view, 6> names = {"x", "y", "z", "red", "green", "blue"};
  std::array<double, names.size()> values = {NAN, NAN, NAN, 128, 128, 128};
  reader.require_line(element.name);
  for (const auto& [name, is_list, color_scale] : element.properties) {
    const std::size_t count = is_list ? reader.read_number<std::uint32_t>("a list's length") : 1;
    if (element.name == "face" && (name == "vertex_indices" || name == "vertex_index")) {
      std::vector<std::int32_t> polygon;
      while (polygon.size() < count)
        polygon.push_back(static_cast<std::int32_t>(reader.read_index("a vertex index", mesh.vertices.size())));
      append_triangle_fan(reader, polygon, mesh.triangles);
    } else if (const auto* const entry = std::ranges::find(names, name); entry != names.end() && !is_list) {
      const std::size_t index = entry - names.begin();
      values.at(index) = reader.read_number<double>(name) * (index < 3 ? 1 : color_scale);
    } else {
      for (std::size_t i = 0; i < count; ++i) reader.read_token(name);
    }
  }
  if (element.name != "vertex") return;
  const auto [x, y, z, red, green, blue] = values;
  if (std::isnan(x + y + z)) reader.throw_error("the vertices lack x, y or z");
  mesh.vertices.push_back({{x, y, z}, {0, 0, 0}, round_vertex_color({red, green, blue})});
}

MeshFileContents read_ply_file(const Threads& threads, const Path& path) {
  if (!read_file_start(path, 64).contains("format ascii")) {
    const PlyReader reader(path);
    return {reader.vertices(threads), reader.triangles()};
  }
  MeshFileContents mesh;
  io::TextReader reader(threads, path);
  for (const TextPlyElement& element : read_text_ply_header(reader)) {
    for (std::size_t i = 0; i < element.count; ++i) read_text_ply_record(reader, element, mesh);
  }
  if (reader.read_next_line()) reader.throw_error("the file has more lines than the counts in its header state");
  return mesh;
}

MeshFileContents read_text_stl_file(const Threads& threads, const Path& path) {
  MeshFileContents mesh;
  io::TextReader reader(threads, path);
  std::vector<std::int32_t> polygon;
  std::string keyword;
  for (; reader.read_next_line(); skip_rest_of_line(reader)) {
    keyword = io::to_lower_case(std::string(reader.read_token("a keyword")));
    if (keyword == "vertex") {
      polygon.push_back(static_cast<std::int32_t>(mesh.vertices.size()));
      mesh.vertices.push_back({read_text_vector(reader, "a coordinate"), {0, 0, 0}, default_vertex_color});
    } else if (keyword == "endfacet") {
      append_triangle_fan(reader, std::exchange(polygon, {}), mesh.triangles);
    }
  }
  if (!keyword.starts_with("end") || keyword == "endloop" || keyword == "endfacet" || !polygon.empty())
    reader.throw_error("the file must end with endfacet and endsolid; it is truncated, or is not STL");
  return mesh;
}

MeshFileContents read_stl_file(const Threads& threads, const Path& path) {
  constexpr std::size_t header_bytes = 84, record_bytes = 50;
  const std::string bytes = read_file(path);
  std::uint32_t triangle_count = 0;
  if (bytes.size() >= header_bytes) std::memcpy(&triangle_count, &bytes[header_bytes - 4], sizeof triangle_count);
  // Some binary files start with "solid" too, so the size decides.
  if (bytes.size() != header_bytes + record_bytes * triangle_count) {
    if (!bytes.contains('\0')) return read_text_stl_file(threads, path);
    io::throw_file_error(path, fmt::format("it is not UTF-8 text, and its {} bytes are not the size of {} triangles; "
                                           "export it again",
                                           bytes.size(), triangle_count));
  }
  MeshFileContents mesh;
  for (std::size_t offset = header_bytes; offset < bytes.size(); offset += record_bytes) {
    std::array<Vec3f, 3> corners{};
    std::memcpy(corners.data(), &bytes[offset + sizeof(Vec3f)], sizeof corners);
    const auto first_index = static_cast<std::int32_t>(mesh.vertices.size());
    mesh.triangles.push_back({first_index, first_index + 1, first_index + 2});
    for (const Vec3f corner : corners) mesh.vertices.push_back({cast<double>(corner), {0, 0, 0}, default_vertex_color});
  }
  return mesh;
}

MeshFileContents read_mesh_by_extension(const Threads& threads, const Path& path) {
  const std::string extension = io::to_lower_case(path.extension().string());
  if (extension == ".obj") return read_obj_file(threads, path);
  if (extension == ".stl") return read_stl_file(threads, path);
  if (extension == ".glb" || extension == ".gltf" || extension == ".fbx")
    io::throw_file_error(path, fmt::format("the format {} is not read; export the mesh as PLY, OBJ or STL", extension));
  return read_ply_file(threads, path);
}

}  // namespace

MeshFileContents read_mesh_file(const Threads& threads, const Path& path) {
  MeshFileContents mesh = read_mesh_by_extension(threads, path);
  for (const PlyVertex& vertex : mesh.vertices) {
    // A Mesh has float positions.
    const auto [x, y, z] = vertex.position;
    if (!(norm(vertex.position) <= std::numeric_limits<float>::max()))
      io::throw_file_error(path,
                           fmt::format("the position ({}, {}, {}) is not finite as a float; export it again", x, y, z));
  }
  return mesh;
}

}  // namespace rayknit
