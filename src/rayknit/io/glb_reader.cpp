#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "rayknit/core/error.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/mesh_formats.h"

namespace rayknit {
namespace {

/// Reads the layout that write_glb() produces, and checks each assumption. Throws nlohmann::json::exception if the
/// document lacks a member.
class TexturedGlbReader {
 public:
  explicit TexturedGlbReader(const Path& path)
      : path_(path),
        input_file_(path),
        contents_(input_file_.map_contents()),
        file_(contents_.get(), input_file_.size()) {
    // The file header has 12 bytes, and each chunk starts with its size and its type.
    constexpr std::size_t json_offset = 20, chunk_header_bytes = 8;
    require(file_.starts_with("glTF") && file_.size() >= json_offset, "it has no GLB header");
    std::uint32_t json_bytes = 0;
    std::memcpy(&json_bytes, &file_[json_offset - chunk_header_bytes], sizeof json_bytes);
    require(json_offset + json_bytes + chunk_header_bytes <= file_.size(), "it is truncated");
    document_ = nlohmann::json::parse(file_.substr(json_offset, json_bytes));
    binary_chunk_ = file_.substr(json_offset + json_bytes + chunk_header_bytes);
    require(document_.at("asset").value("generator", "") == "rayknit", "another program wrote it");
  }

  [[nodiscard]] TexturedMesh read_mesh() const {
    const auto [x, y, z] = document_.at("nodes").at(0).at("translation").get<std::array<double, 3>>();
    const nlohmann::json::json_pointer system_pointer("/asset/extras/coordinate_system");
    TexturedMesh mesh{{x, y, z}, {}, io::parse_coordinate_system(document_.value(system_pointer, ""))};
    for (const nlohmann::json& primitive : document_.at("meshes").at(0).at("primitives"))
      mesh.parts.push_back(read_part(primitive));
    require(!mesh.parts.empty(), "it has no primitives");
    return mesh;
  }

  void require(bool condition, std::string_view cause) const {
    if (!condition) throw_error(path_, cause);
  }

  [[noreturn]] static void throw_error(const Path& path, std::string_view cause) {
    io::throw_file_error(path, fmt::format("{}; pass a textured.glb that rayknit wrote", cause));
  }

 private:
  [[nodiscard]] const nlohmann::json& get_element(const char* array_name, const nlohmann::json& index) const {
    return document_.at(array_name).at(index.get<std::size_t>());
  }

  /// Returns the contents of the buffer view that an accessor or an image refers to.
  template <class Container>
  [[nodiscard]] Container read_values(const nlohmann::json& owner) const {
    const nlohmann::json& view = get_element("bufferViews", owner.at("bufferView"));
    const auto offset = view.value("byteOffset", std::size_t{0}), size = view.at("byteLength").get<std::size_t>();
    constexpr std::size_t value_bytes = sizeof(typename Container::value_type);
    require(offset <= binary_chunk_.size() && size <= binary_chunk_.size() - offset && size >= value_bytes,
            "a buffer view is empty, or extends past the end of the file");
    Container values;
    values.resize(size / value_bytes);
    std::memcpy(values.data(), binary_chunk_.data() + offset, values.size() * value_bytes);
    return values;
  }

  [[nodiscard]] TexturedPart read_part(const nlohmann::json& primitive) const {
    constexpr int unsigned_short_type = 5123;
    const nlohmann::json& attributes = primitive.at("attributes");
    require(attributes.contains("TEXCOORD_0"), "it has no texture");
    const nlohmann::json& material = get_element("materials", primitive.at("material"));
    const nlohmann::json& texture =
        get_element("textures", material.at("pbrMetallicRoughness").at("baseColorTexture").at("index"));
    TexturedPart part{read_values<Array<TexturedVertex>>(get_element("accessors", attributes.at("POSITION"))),
                      {},
                      read_values<std::string>(get_element("images", texture.at("source")))};
    const nlohmann::json& indices = get_element("accessors", primitive.at("indices"));
    if (indices.at("componentType") == unsigned_short_type) {
      for (const auto [a, b, c] : read_values<std::vector<std::array<std::uint16_t, 3>>>(indices))
        part.triangles.push_back({a, b, c});
    } else {
      part.triangles = read_values<Array<Triangle>>(indices);
    }
    for (const TexturedVertex& vertex : part.vertices)
      require(std::isfinite(norm(vertex.position)), "a position is not finite");
    for (const Triangle& triangle : part.triangles) {
      for (const std::int32_t index : triangle)
        require(index >= 0 && index < std::ssize(part.vertices), "a vertex index is out of range");
    }
    return part;
  }

  Path path_;
  io::InputFile input_file_;
  std::shared_ptr<const char> contents_;
  std::string_view file_;
  nlohmann::json document_;
  std::string_view binary_chunk_;
};

}  // namespace

TexturedMesh read_textured_glb(const Path& path) {
  try {
    return TexturedGlbReader(path).read_mesh();
  } catch (const nlohmann::json::exception& error) {
    TexturedGlbReader::throw_error(path, fmt::format("its JSON chunk is invalid ({:.200})", error.what()));
  }
}

}  // namespace rayknit
