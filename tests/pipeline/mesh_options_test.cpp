#include <nlohmann/json.hpp>

#include "rayknit/io/depth_image.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/trajectory.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/mesh_topology.h"
#include "support/rooms.h"

namespace rayknit {
namespace {

/// A depth sensor's orbit around a sphere that is sunk into the floor of a room.
class MeshOptionCommands : public testing::Test {
 protected:
  MeshOptionCommands() {
    std::vector<TimedPose> poses;
    for (int i = 0; i < 8; ++i) {
      const Vec3d eye{std::cos(45 * degree * i), 0.1, std::sin(45 * degree * i)};
      poses.push_back({i / 30., Pose::look_at(eye, room.sphere_center, {0, 1, 0}).inverse()});
      write_depth_image(directory / fmt::format("in/frame-{:06}.depth.png", i),
                        std::get<0>(render_rgbd_frame(poses.back().world_from_camera, room).depth));
    }
    write_file(directory / "in/calibration.txt", "150 150 79.5 60.5\n");
    write_trajectory(directory / "in/groundtruth.txt", poses);
  }

  /// Returns the mesh of the command, and checks the report against it.
  [[nodiscard]] Mesh run_mesh_command(std::string_view options) const {
    const CommandResult result =
        run_rayknit(directory, fmt::format("mesh in -o out --voxel-size 0.025 --json {}", options));
    EXPECT_EQ(result.status, 0) << result.err;
    const PlyReader reader(directory / "out/mesh.ply");
    Mesh mesh = make_ply_mesh(reader.vertices(get_host_threads()), reader.triangles(), {0, 0, 0}).mesh;
    const nlohmann::json report = nlohmann::json::parse(result.out)["stages"]["mesh"];
    EXPECT_EQ(report["triangles"], mesh.triangles.size());
    EXPECT_EQ(report["boundary_edge_count"], count_open_edges(mesh));
    return mesh;
  }

  Room room{.sphere_center = {0, 0.8, 0}, .sphere_radius = 0.3};
  TemporaryDirectory directory;
};

TEST_F(MeshOptionCommands, ABoxIsClosedIntoASolidOnAPedestal) {
  const Mesh solid = run_mesh_command("--crop=-0.4,0,-0.4,0.4,1.5,0.4 --watertight");
  EXPECT_EQ(count_open_edges(solid), 0);
  // The sphere without its cap below the floor has 0.105 cubic metres, and a base of two voxels 0.032. The tolerance is
  // half a voxel over the base's area.
  EXPECT_NEAR(compute_enclosed_volume(solid), 0.105 + 0.032, 0.008);
}

TEST_F(MeshOptionCommands, AutomaticCroppingKeepsTheSubject) {
  const Mesh mesh = run_mesh_command("--crop auto");
  float radius = 0, top = 1;
  for (const MeshVertex& vertex : mesh.vertices) {
    radius = max(radius, std::hypot(vertex.position.x, vertex.position.z));
    top = min(top, vertex.position.y);
  }
  EXPECT_THAT(radius, testing::AllOf(testing::Gt(0.3), testing::Lt(0.8)));
  EXPECT_NEAR(top, 0.5, 0.025);
  EXPECT_THAT(run_rayknit(directory, "mesh in -o out --crop 5,5,5,6,6,6").err,
              testing::HasSubstr("no surface lies inside --crop"));
}

}  // namespace
}  // namespace rayknit
