#include "rayknit/io/ply.h"

#include "rayknit/io/cloud_encoder.h"
#include "rayknit/io/ply_reader.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/raw_bytes.h"

namespace rayknit {
namespace {

Cloud make_two_point_cloud(Vec3d origin) {
  const CloudPoint first{{0.25f, 0, 1}, {0, 0, -1}, rgba(1, 2, 3), 0b101};
  const CloudPoint second{{0, 0, 0}, {1, 0, 0}, rgba(4, 5, 6), 0b1};
  return {{{origin, {7, 8, 9}, {first}}, {}, {{0, 0, 0}, {2}, {second}}}, 0.001};
}

TEST(Ply, HasColmapsLayout) {
  const TemporaryDirectory directory;
  write_ply(get_host_threads(), directory / "ply", make_two_point_cloud({1, 2, 3}));
  EXPECT_EQ(read_file(directory / "ply"),
            "ply\nformat binary_little_endian 1.0\nelement vertex 2\n"
            "property float x\nproperty float y\nproperty float z\n"
            "property float nx\nproperty float ny\nproperty float nz\n"
            "property uchar red\nproperty uchar green\nproperty uchar blue\nend_header\n" +
                to_raw_bytes(1.25f, 2.f, 4.f, 0.f, 0.f, -1.f) + "\1\2\3" + to_raw_bytes(0.f, 0.f, 0.f, 1.f, 0.f, 0.f) +
                "\4\5\6");
  std::string visibility;
  for (const CloudPart& part : make_two_point_cloud({1, 2, 3}).parts) {
    std::string records(io::count_visibility_bytes(part.points), 0);
    io::encode_visibility(part.views, part.points, reinterpret_cast<std::byte*>(records.data()));
    visibility += records;
  }
  EXPECT_EQ(visibility, to_raw_bytes(2, 7, 9, 1, 2));
}

TEST(Ply, ACloudFarFromTheOriginHasDoubles) {
  const TemporaryDirectory directory;
  write_ply(get_host_threads(), directory / "ply", make_two_point_cloud({5e6, 0, 0}));
  EXPECT_THAT(read_file(directory / "ply"), testing::HasSubstr("property double x"));
  EXPECT_THAT(read_file(directory / "ply"), testing::HasSubstr("end_header\n" + to_raw_bytes(5e6 + 0.25, 0., 1.)));
}

TEST(Ply, WritesAMeshOfSeveralChunks) {
  const TemporaryDirectory directory;
  Mesh mesh{.origin = {1, 2, 3}, .resolution = 0.01, .vertices = {}, .triangles = {}};
  std::string expected_vertices, expected_faces;
  for (int i = 0; i < 40001; ++i) {
    const float x = static_cast<float>(i) / 1024;
    mesh.vertices.push_back({{x, 0, 1}, rgba(1, 2, 3)});
    expected_vertices += to_raw_bytes(x + 1, 2.f, 4.f) + "\1\2\3";
  }
  for (int i = 0; i < 39999; ++i) {
    mesh.triangles.push_back({i, i + 2, i + 1});
    expected_faces += "\3" + to_raw_bytes(i, i + 2, i + 1);
  }
  write_ply(get_host_threads(), directory / "ply", mesh);
  EXPECT_TRUE(read_file(directory / "ply") ==
              "ply\nformat binary_little_endian 1.0\nelement vertex 40001\n"
              "property float x\nproperty float y\nproperty float z\n"
              "property uchar red\nproperty uchar green\nproperty uchar blue\n"
              "element face 39999\nproperty list uchar int vertex_indices\nend_header\n" +
                  expected_vertices + expected_faces);
}

TEST(Ply, AMeshFarFromTheOriginHasDoubles) {
  const TemporaryDirectory directory;
  write_ply(get_host_threads(), directory / "ply", Mesh{{5e6, 0, 0}, 0.01, {{{0.25f, 0, 1}, rgba(1, 2, 3)}}, {}});
  EXPECT_THAT(read_file(directory / "ply"), testing::HasSubstr("property double x"));
  EXPECT_THAT(read_file(directory / "ply"),
              testing::EndsWith("end_header\n" + to_raw_bytes(5e6 + 0.25, 0., 1.) + "\1\2\3"));
}

TEST(Ply, ReadsTheTypesAndPolygonsOfOtherTools) {
  const TemporaryDirectory directory;
  std::string bytes =
      "ply\nformat binary_little_endian 1.0\nelement vertex 4\nproperty short x\nproperty double y\nproperty float z\n"
      "property int label\nproperty float red\nproperty ushort green\nproperty uchar diffuse_blue\n"
      "element face 2\nproperty uchar flags\nproperty list int uint vertex_index\nproperty list uchar float texcoord\n"
      "element edge 1\nproperty int vertex1\nend_header\n";
  for (int i = 0; i < 4; ++i) bytes += to_raw_bytes(std::int16_t(-i), 0.5, 2.f, 7, 0.2f, std::uint16_t{65535}, '\3');
  bytes += to_raw_bytes('\0', 4, 0, 1, 2, 3, '\2', 0.f, 1.f) + to_raw_bytes('\0', 3, 3, 2, 1, '\0') + to_raw_bytes(0);
  write_file(directory / "a.ply", bytes);
  const PlyReader reader(directory / "a.ply");
  EXPECT_THAT(reader.triangles(), testing::ElementsAre(Triangle{0, 1, 2}, Triangle{0, 2, 3}, Triangle{3, 2, 1}));
  const PlyVertex vertex = reader.vertices(get_host_threads()).at(3);
  EXPECT_EQ(norm(vertex.position - Vec3d{-3, 0.5, 2}), 0);
  EXPECT_EQ(vertex.colour, rgba(51, 255, 3));
  write_file(directory / "a.ply", bytes.substr(0, bytes.size() - 6));
  EXPECT_THAT([&] { return PlyReader(directory / "a.ply").triangles(); },
              throws_input_error("truncated", "face 1 of 2"));
}

}  // namespace
}  // namespace rayknit
