// The maps do not depend on the number of ranks, and survive a failed run.

#include <nlohmann/json.hpp>

#include "rayknit/io/colmap_model.h"
#include "rayknit/io/photo.h"
#include "rayknit/synthetic/flight.h"
#include "support/command.h"
#include "support/devices.h"

namespace rayknit {
namespace {

class MapsOnRanks : public DeviceTest {
 protected:
  using Files = std::map<std::string, std::string>;

  void SetUp() override {
    if (!has_mpi()) GTEST_SKIP() << "built without Open MPI";
    DeviceTest::SetUp();
    const synthetic::Flight flight = synthetic::render_flight(
        get_host_threads(),
        {.strip_count = 2, .photos_per_strip = 3, .width = 200, .height = 150, .radial_distortion = 0});
    write_colmap_model(get_host_threads(), directory_ / "in/sparse", flight.model, ModelEncoding::text);
    for (std::size_t i = 0; i < flight.photos.size(); ++i)
      write_photo(directory_ / "in/images" / flight.model.images[i].name, flight.photos[i]);
    // The rasters then have more than four tiles.
    command_ =
        make_rayknit_command(fmt::format("reconstruct in -o out --quality fast --to orthophoto,dsm,las --resolution-m "
                                         "{} --json -q --threads 1 --device {}",
                                         flight.ground_sample_distance_m / 2, GetParam()));
  }

  /// `prefix` starts the shell command of each rank. Open MPI's shared memory would count against a file size limit.
  CommandResult run_on_ranks(int rank_count, std::string_view prefix = "") {
    const TemporaryDirectory session_directory;
    write_file(directory_ / "rank.sh", fmt::format("{} {}", prefix, command_));
    return run_shell(directory_, rank_count == 1 ? "sh rank.sh"
                                                 : fmt::format("{} --mca btl self,tcp -n {} sh rank.sh",
                                                               make_mpirun_command(session_directory), rank_count));
  }

  /// Leaves out the reports and the manifest, which contain times, and the unfinished work.
  [[nodiscard]] Files read_results() const {
    Files files = read_directory_files(directory_ / "out");
    std::erase_if(files, [](const auto& file) { return file.first.starts_with("report.") || file.first[0] == '.'; });
    return files;
  }

  TemporaryDirectory directory_;
  std::string command_;
};

// One test has all checks, since the reconstruction takes most of its time. The later runs repeat only the maps.
TEST_P(MapsOnRanks, HaveTheBytesOfOneRankAfterAKillAndAFullDisk) {
  const CommandResult single_result = run_on_ranks(1);
  ASSERT_EQ(single_result.status, 0) << single_result.err;
  const Files expected = read_results();

  // A write beyond the limit kills the process, or fails if the signal is ignored.
  const std::string limit =
      fmt::format("exec prlimit --core=0 --fsize={}", expected.at("orthophoto.tif").size() - 1000);
  EXPECT_NE(run_on_ranks(2, limit).status, 0);
  EXPECT_TRUE(read_results() == expected);
  EXPECT_THAT(run_on_ranks(1, "trap '' XFSZ; " + limit).err, testing::HasSubstr("File too large"));
  EXPECT_TRUE(read_results() == expected);

  for (const char* name : {"orthophoto.tif", "dsm.tif", "fused.las"}) remove(directory_ / "out" / name);
  const CommandResult result = run_on_ranks(3);
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_TRUE(read_results() == expected);
  EXPECT_FALSE(exists(directory_ / "out/.rayknit-work"));
  nlohmann::json report = nlohmann::json::parse(result.out)["stages"]["map_export"];
  nlohmann::json expected_report = nlohmann::json::parse(single_result.out)["stages"]["map_export"];
  EXPECT_GE(report["region_count"], 3);
  for (const char* key : {"seconds", "region_count"}) EXPECT_EQ(report.erase(key) + expected_report.erase(key), 2);
  EXPECT_EQ(report, expected_report);
}

RUN_ON(MapsOnRanks, get_backend_devices());

}  // namespace
}  // namespace rayknit
