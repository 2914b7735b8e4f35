#include "rayknit/io/mesh_formats.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "rayknit/io/jpeg.h"
#include "rayknit/io/photo.h"
#include "rayknit/scene/welding.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/raw_bytes.h"

namespace rayknit {
namespace {

/// Returns a triangle at UTM-sized coordinates.
Mesh make_georeferenced_mesh() {
  Mesh mesh;
  mesh.origin = {500000.125, 4649776.1, 30};
  mesh.vertices = {{{0, 0, 0}, rgba(255, 0, 0)}, {{1.5f, 0, -1}, rgba(0, 255, 0)}, {{0, 0.25f, 2}, rgba(0, 0, 128)}};
  mesh.triangles = {{0, 1, 2}};
  return mesh;
}

TEST(Glb, StoresFloatOffsetsAndTheExactOrigin) {
  const TemporaryDirectory directory;
  write_glb(directory / "a.glb", make_georeferenced_mesh());
  const std::string bytes = read_file(directory / "a.glb");
  ASSERT_THAT(bytes, testing::StartsWith("glTF" + to_raw_bytes(2, static_cast<std::uint32_t>(bytes.size()))));
  std::uint32_t json_bytes = 0;
  std::memcpy(&json_bytes, &bytes[12], sizeof json_bytes);
  EXPECT_EQ(json_bytes % 4, 0);

  const auto to_color_bytes = [](auto... rgb) { return to_raw_bytes(std::uint16_t(rgb)..., std::uint16_t{65535}); };
  // The sRGB value 128 is 0.21586 in linear space.
  const std::string expected_buffer =
      to_raw_bytes(0.f, 0.f, 0.f) + to_color_bytes(65535, 0, 0) + to_raw_bytes(1.5f, 0.f, -1.f) +
      to_color_bytes(0, 65535, 0) + to_raw_bytes(0.f, 0.25f, 2.f) + to_color_bytes(0, 0, 14146) + to_raw_bytes(0, 1, 2);
  EXPECT_EQ(bytes.substr(20 + json_bytes), to_raw_bytes(72, 'B', 'I', 'N', '\0') + expected_buffer);

  const auto document = nlohmann::json::parse(bytes.substr(20, json_bytes));
  const auto expected = nlohmann::json::parse(R"({
    "asset": {"version": "2.0", "generator": "rayknit"}, "scene": 0, "scenes": [{"nodes": [0]}],
    "nodes": [{"mesh": 0, "translation": [500000.125, 4649776.1, 30]}], "extensionsUsed": ["KHR_materials_unlit"],
    "materials": [{"doubleSided": true, "pbrMetallicRoughness": {"metallicFactor": 0}}],
    "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "COLOR_0": 1}, "indices": 2, "material": 0}]}],
    "accessors": [
      {"bufferView": 0, "componentType": 5126, "type": "VEC3", "count": 3, "min": [0, 0, -1], "max": [1.5, 0.25, 2]},
      {"bufferView": 0, "byteOffset": 12, "componentType": 5123, "normalized": true, "type": "VEC4", "count": 3},
      {"bufferView": 1, "componentType": 5125, "type": "SCALAR", "count": 3}],
    "bufferViews": [{"buffer": 0, "byteLength": 60, "byteStride": 20, "target": 34962},
                    {"buffer": 0, "byteOffset": 60, "byteLength": 12, "target": 34963}],
    "buffers": [{"byteLength": 72}]})");
  // Versions of tinygltf differ in which default values they write, so additional members are allowed.
  const nlohmann::json actual_values = document.flatten(), expected_values = expected.flatten();
  for (const auto& [pointer, value] : expected_values.items())
    EXPECT_EQ(actual_values.value(pointer, nlohmann::json()), value) << pointer;
  EXPECT_EQ(document["materials"][0]["extensions"].dump(), R"({"KHR_materials_unlit":{}})");
}

TEST(Obj, PositionsAreInTheModelFrame) {
  const TemporaryDirectory directory;
  write_obj(get_host_threads(), directory / "a.obj", make_georeferenced_mesh());
  EXPECT_EQ(read_file(directory / "a.obj"),
            "v 500000.125 4649776.1 30 1.000 0.000 0.000\nv 500001.625 4649776.1 29 0.000 1.000 0.000\n"
            "v 500000.125 4649776.35 32 0.000 0.000 0.502\nf 1 2 3\n");
}

TEST(Obj, KeepsDigitsThatNoFloatOffsetCanRepresent) {
  const TemporaryDirectory directory;
  // The extent is 100 km, where floats are 8 mm apart, and the positions have a precision of 0.1 mm.
  const std::vector<PlyVertex> vertices = {{{500000.0001, 4649776.0002, 1}, {0, 0, 0}, rgba(0, 0, 0)},
                                           {{600000.0003, 4649776.0004, 2}, {0, 0, 0}, rgba(0, 0, 0)},
                                           {{500000.0005, 4749776.0006, 3}, {0, 0, 0}, rgba(0, 0, 0)}};
  const Array<Triangle> triangles = {{0, 1, 2}};
  const std::string expected =
      "v 500000.0001 4649776.0002 1 0.000 0.000 0.000\nv 600000.0003 4649776.0004 2 0.000 0.000 0.000\n"
      "v 500000.0005 4749776.0006 3 0.000 0.000 0.000\nf 1 2 3\n";
  const PlyMesh ply_mesh = make_ply_mesh(vertices, triangles, {500000, 4649776, 0});
  write_obj(get_host_threads(), directory / "mesh.obj", ply_mesh.mesh, ply_mesh.precise_positions);
  EXPECT_EQ(read_file(directory / "mesh.obj"), expected);
  write_obj(get_host_threads(), directory / "vertices.obj", vertices, triangles);
  EXPECT_EQ(read_file(directory / "vertices.obj"), expected);

  const std::span<const Vec3d> too_few_positions = std::span(ply_mesh.precise_positions).first(2);
  EXPECT_THAT([&] { write_obj(get_host_threads(), directory / "a.obj", ply_mesh.mesh, too_few_positions); },
              throws_input_error("precise_positions has 2 entries", "3 vertices"));
}

TEST(Glb, VerticesOfAPlyFileGiveTheSameFileAsTheirMesh) {
  const TemporaryDirectory directory;
  const Mesh mesh = make_georeferenced_mesh();
  std::vector<PlyVertex> vertices;
  for (const MeshVertex& vertex : mesh.vertices)
    vertices.push_back({mesh.origin + cast<double>(vertex.position), {0, 0, 0}, vertex.colour});
  write_glb(directory / "mesh.glb", mesh);
  write_glb(directory / "vertices.glb", vertices, mesh.triangles, mesh.origin);
  EXPECT_EQ(read_file(directory / "vertices.glb"), read_file(directory / "mesh.glb"));
}

/// Returns a square whose two triangles have different atlases.
TexturedMesh make_textured_square() {
  return {{500000, 0, 0},
          {{{{{0, 0, 0}, {0, 0}}, {{1, 0, 0}, {1, 0}}, {{0, 1, 0}, {0, 0.25f}}}, {{0, 1, 2}}, "first"},
           {{{{1, 0, 0}, {1, 0}}, {{1, 1, 0}, {1, 1}}, {{0, 1, 0}, {0, 1}}}, {{0, 1, 2}}, "second"}}};
}

TEST(TexturedGlb, IsReadBackWithBothIndexTypes) {
  const TemporaryDirectory directory;
  TexturedMesh expected = make_textured_square();
  expected.parts[1].vertices.resize(70000, {{2, 2, 2}, {0.5f, 0.5f}});
  expected.parts[1].triangles.push_back({0, 1, 69999});
  write_glb(directory / "a.glb", expected, {0, 0, 1});
  const TexturedMesh actual = read_textured_glb(directory / "a.glb");
  ASSERT_EQ(actual.parts.size(), 2);
  EXPECT_EQ(actual.parts[0].jpeg, "first");
  EXPECT_EQ(actual.parts[1].triangles, expected.parts[1].triangles);
  write_glb(directory / "b.glb", actual, {0, 0, 1});
  const std::string bytes = read_file(directory / "a.glb");
  EXPECT_TRUE(read_file(directory / "b.glb") == bytes);

  write_glb(directory / "colors.glb", make_georeferenced_mesh());
  EXPECT_THAT([&] { read_textured_glb(directory / "colors.glb"); }, throws_input_error("colors.glb", "no texture"));
  for (const std::size_t size : {0UZ, 30UZ, bytes.size() - 8}) {
    write_file(directory / "b.glb", bytes.substr(0, size));
    EXPECT_THAT([&] { read_textured_glb(directory / "b.glb"); }, throws_input_error("b.glb"));
  }
}

TEST(TexturedObj, SharesPositionsAcrossSeamsAndNamesItsFilesWithoutSpaces) {
  const TemporaryDirectory directory;
  write_obj(get_host_threads(), directory / "my model.obj", make_textured_square());
  EXPECT_EQ(read_file(directory / "my model.obj"),
            "mtllib my_model.mtl\nv 500000 0 0\nv 500001 0 0\nv 500000 1 0\nv 500001 1 0\n"
            "vt 0.0000000 1.0000000\nvt 1.0000000 1.0000000\nvt 0.0000000 0.7500000\nusemtl atlas_0\nf 1/1 2/2 3/3\n"
            "vt 1.0000000 1.0000000\nvt 1.0000000 0.0000000\nvt 0.0000000 0.0000000\nusemtl atlas_1\nf 2/4 4/5 3/6\n");
  EXPECT_THAT(read_file(directory / "my_model.mtl"), testing::HasSubstr("map_Kd my_model_0.jpg\nnewmtl atlas_1\n"));
  EXPECT_EQ(read_file(directory / "my_model_1.jpg"), "second");
}

TEST(MeshFiles, AllFormatsWeldToTheSameSquare) {
  const TemporaryDirectory directory;
  Mesh square = merge_parts(make_textured_square());
  write_stl(directory / "binary.stl", square);
  write_file(
      directory / "text.STL",
      "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendloop\nendfacet\n"
      "facet normal 0 0 1\nouter loop\nvertex 1 0 0\nvertex 1 1 0\nvertex -0 1 0\nendloop\nendfacet\nendsolid\n");
  write_file(directory / "a.obj",
             "o a\nv 9 9 9\nv 0 0 0 1 0 0\nv 1 0 0 1\nv 1 1 0\nv 0 1 0\nvn 0 0 1\nf 2//1 3/1/1 -2 -1 # b\n");
  write_file(
      directory / "a.ply",
      "ply\nformat ascii 1.0\ncomment a\nelement vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
      "property float s\nelement face 1\nproperty list uchar uint vertex_indices\nproperty list uchar float "
      "texcoord\nend_header\n0 0 0 5\n1 0 0 5\n1 1 0 5\n0 1 0 5\n4 0 1 2 3 2 0.5 0.5\n");
  for (const char* name : {"binary.stl", "text.STL", "a.obj", "a.ply"}) {
    const auto [vertices, triangles] = read_mesh_file(get_host_threads(), directory / name);
    square = make_ply_mesh(vertices, triangles, {0, 0, 0}).mesh;
    weld_boundaries(square);
    ASSERT_EQ(square.vertices.size(), 4) << name;
    ASSERT_EQ(square.triangles.size(), 2) << name;
    for (const auto [a, b, c] : square.triangles) {
      const Vec3f origin = square.vertices[a].position;
      EXPECT_EQ(cross(square.vertices[b].position - origin, square.vertices[c].position - origin).z, 1) << name;
    }
  }
  for (const auto& [name, text, cause] : std::vector<std::array<const char*, 3>>{
           {"b.obj", "v 0 0 0\nf 1 2 3\n", "b.obj:2: the corner '2'"},
           {"b.obj", "v 0 0 0\nf 1 1\n", "has 2 vertices"},
           {"b.obj", "v 0 0 0\nf 1 1,5 1\n", "the corner '1,5'"},
           {"b.obj", "v 1e200 0 0\n", "not finite as a float"},
           {"b.stl", "short", "is not STL"},
           {"b.stl", "solid\nvertex 0 0 0\nvertex 1 0 0\nendfacet\n", "b.stl:4: a face has 2 vertices"},
           {"b.stl", "solid\nvertex 0 0 0\nvertex 1 0 0\nvertex 0 1 0\nendfacet\n", "truncated"},
           {"b.glb", "glTF", "PLY, OBJ or STL"}}) {
    write_file(directory / name, text);
    EXPECT_THAT([&] { read_mesh_file(get_host_threads(), directory / name); }, throws_input_error(cause));
  }
}

TEST(MeshFiles, RejectATruncatedBinaryStlThatStartsLikeText) {
  const TemporaryDirectory directory;
  write_stl(directory / "a.stl", merge_parts(make_textured_square()));
  write_file(directory / "a.stl", "solid" + read_file(directory / "a.stl").substr(5, 150));
  EXPECT_THAT([&] { read_mesh_file(get_host_threads(), directory / "a.stl"); },
              throws_input_error("155 bytes", "2 triangles"));
}

TEST(MeshFiles, TextPlyHasColorsOfEveryTypeAndAsManyLinesAsItsHeaderStates) {
  const TemporaryDirectory directory;
  const std::string text =
      "ply\nformat ascii 1.0\nelement vertex 1\nproperty float x\nproperty float y\nproperty float z\n"
      "property float red\nproperty ushort green\nproperty uchar diffuse_blue\nend_header\n1 2 3 0.2 65535 7\n";
  write_file(directory / "a.ply", text);
  const PlyVertex vertex = read_mesh_file(get_host_threads(), directory / "a.ply").vertices.at(0);
  EXPECT_EQ(vertex.position.x, 1);
  EXPECT_EQ(vertex.colour, rgba(51, 255, 7));
  write_file(directory / "a.ply", text + "4 5 6 0 0 0\n");
  EXPECT_THAT([&] { read_mesh_file(get_host_threads(), directory / "a.ply"); },
              throws_input_error("a.ply:12", "more lines"));
}

TEST(JpegStrips, DecodeLikeOneImage) {
  // The restart markers repeat after 8 strips, and the height needs both of its bytes.
  Photo photo(40, 17 * io::jpeg_strip_height);
  for (std::size_t i = 0; i < photo.pixels(); ++i) photo.values[i] = rgba(i % 251, i / 43, i * 7 % 200);
  std::vector<std::string> strips;
  for (int y = 0; y < photo.height; y += io::jpeg_strip_height)
    strips.push_back(io::encode_jpeg_strip(&photo.at(0, y), photo.width, 95));
  EXPECT_TRUE(decode_jpeg(io::join_jpeg_strips(strips)) == decode_jpeg(encode_jpeg(photo)));
  EXPECT_EQ(decode_jpeg(io::reduce_jpeg(io::join_jpeg_strips(strips), 4)).height, photo.height / 4);
}

}  // namespace
}  // namespace rayknit
