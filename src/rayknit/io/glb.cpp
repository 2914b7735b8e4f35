#include <fmt/format.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/io/mesh_formats.h"

// tinygltf is compiled into this file, since its shared library and stb would be loaded at every start of the command.
// Its namespace is renamed, so that a program can link this library together with its own copy of tinygltf.
#define TINYGLTF_IMPLEMENTATION
#define TINYGLTF_NO_EXTERNAL_IMAGE
#define TINYGLTF_NO_FS
#define TINYGLTF_NO_INCLUDE_JSON
#define TINYGLTF_NO_STB_IMAGE
#define TINYGLTF_NO_STB_IMAGE_WRITE
#define tinygltf rayknit_tinygltf
#include <tiny_gltf.h>
#undef tinygltf

namespace rayknit {
namespace {

namespace gltf = rayknit_tinygltf;

struct GltfVertex {
  Vec3f position;
  /// RGBA in linear space, as glTF requires of vertex colors.
  std::array<std::uint16_t, 4> color;
};

/// Returns the 16-bit linear value of each 8-bit sRGB value.
std::array<std::uint16_t, 256> make_srgb_to_linear_table() {
  std::array<std::uint16_t, 256> table{};
  for (int level = 0; level < 256; ++level) {
    const double value = level / 255.;
    table.at(level) = std::lround(65535 * (value <= 0.04045 ? value / 12.92 : std::pow((value + 0.055) / 1.055, 2.4)));
  }
  return table;
}

/// Returns a rotation that maps `up_direction` to +Y.
Rotation compute_gltf_from_model(Vec3d up_direction) {
  // The shortest rotation has no stable axis near -Y, so such a frame is first turned by 180 degrees about X.
  const Rotation half_turn = up_direction.y < 0 ? Rotation{0, {1, 0, 0}} : Rotation{};
  const Vec3d up = half_turn * normalized(up_direction);
  const double length = std::sqrt(2 * (1 + up.y));
  return Rotation{length / 2, (1 / length) * cross(up, gltf_up_direction)} * half_turn;
}

std::size_t align_glb_size(std::size_t byte_count) { return (byte_count + 3) / 4 * 4; }

/// Returns the JSON chunk of a GLB file whose binary chunk has `binary_bytes` bytes. The buffer is declared here and
/// not in `model`, since tinygltf's GLB writer needs two more copies of its data in memory.
std::string serialize_gltf_model(const gltf::Model& model, std::size_t binary_bytes) {
  std::ostringstream stream;
  gltf::TinyGLTF().WriteGltfSceneToStream(&model, stream, /*prettyPrint=*/false, /*writeBinary=*/false);
  nlohmann::json document = nlohmann::json::parse(stream.view());
  document["buffers"] = nlohmann::json::array({{{"byteLength", binary_bytes}}});
  std::string text = document.dump();
  text.resize(align_glb_size(text.size()), ' ');
  return text;
}

/// Collects a model and the byte ranges of its binary chunk, which must stay valid until write().
class GlbWriter {
 public:
  GlbWriter(Vec3d origin, Vec3d up_direction, const CoordinateSystem& coordinate_system) {
    if (!std::isnormal(norm(up_direction))) {
      throw InputError(fmt::format("up_direction is ({}, {}, {}), and must be finite and nonzero", up_direction.x,
                                   up_direction.y, up_direction.z));
    }
    model_.meshes.emplace_back();
    gltf::Node& node = model_.nodes.emplace_back();
    node.mesh = 0;
    node.translation = {origin.x, origin.y, origin.z};
    if (const auto [w, axis] = compute_gltf_from_model(up_direction); norm(axis) > 0) {
      gltf::Node& root = model_.nodes.emplace_back();
      root.rotation = {axis.x, axis.y, axis.z, w};
      root.children = {0};
    }
    model_.scenes.emplace_back().nodes = {static_cast<int>(model_.nodes.size()) - 1};
    model_.defaultScene = 0;
    model_.extensionsUsed = {"KHR_materials_unlit"};
    model_.asset.version = "2.0";
    model_.asset.generator = "rayknit";
    if (const std::string text = io::format_coordinate_system(coordinate_system); !text.empty())
      model_.asset.extras = gltf::Value(gltf::Value::Object{{"coordinate_system", gltf::Value(text)}});
  }

  /// Adds an unlit primitive with its own material.
  template <class Vertex>
  void add_primitive(std::span<const Vertex> vertices) {
    vertex_view_index_ = add_buffer_view(std::as_bytes(vertices), sizeof(Vertex), TINYGLTF_TARGET_ARRAY_BUFFER);
    vertex_count_ = vertices.size();
    gltf::Primitive& primitive = model_.meshes[0].primitives.emplace_back();
    primitive.mode = TINYGLTF_MODE_TRIANGLES;
    primitive.material = static_cast<int>(model_.materials.size());

    Vec3f lower{INFINITY, INFINITY, INFINITY}, upper = -lower;
    for (const Vertex& vertex : vertices) {
      const Vec3f position = vertex.position;
      lower = {min(lower.x, position.x), min(lower.y, position.y), min(lower.z, position.z)};
      upper = {max(upper.x, position.x), max(upper.y, position.y), max(upper.z, position.z)};
    }
    gltf::Accessor& positions =
        add_attribute("POSITION", TINYGLTF_TYPE_VEC3, TINYGLTF_COMPONENT_TYPE_FLOAT, offsetof(Vertex, position));
    positions.minValues = {lower.x, lower.y, lower.z};
    positions.maxValues = {upper.x, upper.y, upper.z};

    gltf::Material& material = model_.materials.emplace_back();
    material.doubleSided = true;
    material.pbrMetallicRoughness.metallicFactor = 0;
    material.extensions["KHR_materials_unlit"] = gltf::Value(gltf::Value::Object());
  }

  /// Declares a member of the last primitive's vertices.
  gltf::Accessor& add_attribute(const std::string& name, int type, int component_type, std::size_t byte_offset) {
    model_.meshes[0].primitives.back().attributes[name] =
        add_accessor(vertex_view_index_, type, component_type, vertex_count_);
    model_.accessors.back().byteOffset = byte_offset;
    return model_.accessors.back();
  }

  /// Sets the triangles of the last primitive.
  template <class Index>
  void add_indices(std::span<const Index> indices) {
    model_.meshes[0].primitives.back().indices = add_accessor(
        add_buffer_view(std::as_bytes(indices), 0, TINYGLTF_TARGET_ELEMENT_ARRAY_BUFFER), TINYGLTF_TYPE_SCALAR,
        sizeof(Index) == 2 ? TINYGLTF_COMPONENT_TYPE_UNSIGNED_SHORT : TINYGLTF_COMPONENT_TYPE_UNSIGNED_INT,
        indices.size());
  }

  /// Sets the base color of the last primitive.
  void add_texture(std::string_view jpeg) {
    if (model_.samplers.empty()) {
      gltf::Sampler& sampler = model_.samplers.emplace_back();
      sampler.minFilter = TINYGLTF_TEXTURE_FILTER_LINEAR_MIPMAP_LINEAR;
      sampler.magFilter = TINYGLTF_TEXTURE_FILTER_LINEAR;
      sampler.wrapS = sampler.wrapT = TINYGLTF_TEXTURE_WRAP_CLAMP_TO_EDGE;
    }
    const int index = static_cast<int>(model_.images.size());
    gltf::Image& image = model_.images.emplace_back();
    image.mimeType = "image/jpeg";
    image.bufferView = add_buffer_view(std::as_bytes(std::span(jpeg)), 0, 0);
    gltf::Texture& texture = model_.textures.emplace_back();
    texture.sampler = 0;
    texture.source = index;
    model_.materials.back().pbrMetallicRoughness.baseColorTexture.index = index;
  }

  void write(const Path& path) const {
    const std::string json_chunk = serialize_gltf_model(model_, binary_bytes_);
    // The file header has 12 bytes, and each of the two chunk headers has 8.
    const std::size_t binary_offset = 28 + json_chunk.size(), file_bytes = binary_offset + binary_bytes_;
    if (file_bytes > UINT32_MAX) {
      io::throw_file_error(
          path, fmt::format("the mesh needs {} bytes, and GLB is limited to 4 GiB; use OBJ, or a larger `voxel_size`",
                            file_bytes));
    }
    io::OutputFile file(path);
    std::size_t end_offset = 0;
    const auto append_values = [&](const auto& values) {
      const auto bytes = std::as_bytes(std::span(values));
      file.write_at(std::exchange(end_offset, end_offset + bytes.size()), bytes);
    };
    const auto to_uint32 = [](std::size_t value) { return static_cast<std::uint32_t>(value); };
    constexpr std::uint32_t magic = 0x46546C67, version = 2, json_type = 0x4E4F534A, binary_type = 0x004E4942;
    append_values(std::array{magic, version, to_uint32(file_bytes), to_uint32(json_chunk.size()), json_type});
    append_values(json_chunk);
    append_values(std::array{to_uint32(binary_bytes_), binary_type});
    for (const std::span<const std::byte> range : binary_ranges_) {
      append_values(range);
      append_values(std::string(align_glb_size(range.size()) - range.size(), '\0'));
    }
    file.commit();
  }

 private:
  int add_buffer_view(std::span<const std::byte> bytes, std::size_t stride, int target) {
    gltf::BufferView& view = model_.bufferViews.emplace_back();
    view.buffer = 0;
    view.byteOffset = std::exchange(binary_bytes_, binary_bytes_ + align_glb_size(bytes.size()));
    view.byteLength = bytes.size();
    view.byteStride = stride;
    view.target = target;
    binary_ranges_.push_back(bytes);
    return static_cast<int>(model_.bufferViews.size()) - 1;
  }

  int add_accessor(int view_index, int type, int component_type, std::size_t element_count) {
    gltf::Accessor& accessor = model_.accessors.emplace_back();
    accessor.bufferView = view_index;
    accessor.type = type;
    accessor.componentType = component_type;
    accessor.count = element_count;
    return static_cast<int>(model_.accessors.size()) - 1;
  }

  gltf::Model model_;
  std::vector<std::span<const std::byte>> binary_ranges_;
  std::size_t binary_bytes_ = 0, vertex_count_ = 0;
  int vertex_view_index_ = 0;
};

std::span<const std::int32_t> get_flat_indices(const Array<Triangle>& triangles) {
  return {reinterpret_cast<const std::int32_t*>(triangles.data()), 3 * triangles.size()};
}

}  // namespace

void write_glb(const Path& path, const Mesh& mesh, Vec3d up_direction) {
  GlbWriter writer(mesh.origin, up_direction, mesh.coordinate_system);
  const auto linear = make_srgb_to_linear_table();
  std::vector<GltfVertex> vertices;
  vertices.reserve(mesh.vertices.size());
  for (const auto& [position, color] : mesh.vertices) {
    vertices.push_back(
        {position, {linear.at(color & 255), linear.at(color >> 8 & 255), linear.at(color >> 16 & 255), 65535}});
  }
  writer.add_primitive<GltfVertex>(vertices);
  writer
      .add_attribute("COLOR_0", TINYGLTF_TYPE_VEC4, TINYGLTF_COMPONENT_TYPE_UNSIGNED_SHORT, offsetof(GltfVertex, color))
      .normalized = true;
  writer.add_indices(get_flat_indices(mesh.triangles));
  writer.write(path);
}

void write_glb(const Path& path, const TexturedMesh& mesh, Vec3d up_direction) {
  GlbWriter writer(mesh.origin, up_direction, mesh.coordinate_system);
  std::deque<std::vector<std::uint16_t>> short_indices;
  for (const TexturedPart& part : mesh.parts) {
    writer.add_primitive<TexturedVertex>(part.vertices);
    writer.add_attribute("TEXCOORD_0", TINYGLTF_TYPE_VEC2, TINYGLTF_COMPONENT_TYPE_FLOAT,
                         offsetof(TexturedVertex, texture_coordinates));
    const std::span<const std::int32_t> indices = get_flat_indices(part.triangles);
    // glTF reserves the index 65535.
    if (part.vertices.size() <= UINT16_MAX) {
      writer.add_indices<std::uint16_t>(short_indices.emplace_back(indices.begin(), indices.end()));
    } else {
      writer.add_indices(indices);
    }
    writer.add_texture(part.jpeg);
  }
  writer.write(path);
}

void write_glb(const Path& path, std::span<const PlyVertex> vertices, std::span<const Triangle> triangles,
               Vec3d origin) {
  write_glb(path, make_ply_mesh(vertices, {triangles.begin(), triangles.end()}, origin).mesh);
}

}  // namespace rayknit
