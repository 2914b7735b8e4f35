// Results do not depend on the memory budget or on the number of ranks.

#include "support/large_job_test.h"

namespace rayknit {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

using Budgets = LargeJobTest;
RUN_ON(Budgets, get_backend_devices());

TEST_P(Budgets, TheMinimumGivesTheSameBytesAsUnlimitedMemory) {
  EXPECT_EQ(run_command("reconstruct in -o unlimited --keep-unfiltered")["stages"]["stereo"]["batches"], 1);
  const nlohmann::json min_memory_report =
      run_command(fmt::format("reconstruct in -o limited --keep-unfiltered --memory {}M", find_min_budget_mib()));
  EXPECT_THAT(find_differences("limited", read_results("unlimited")), IsEmpty());
  // A GPU has all of the budget, and the host as much again.
  if (!get_context().on_gpu()) {
    EXPECT_GT(min_memory_report["stages"]["stereo"]["batches"], 1);
  }
}

TEST_P(Budgets, FusionAndAFineMeshGiveTheSameBytesInTiles) {
  run_command("stereo in -o unlimited");
  copy(directory / "unlimited", directory / "limited", std::filesystem::copy_options::recursive);
  run_command("fuse unlimited");
  // A GPU has all of the budget for the volume, so it takes smaller voxels to exceed it.
  const double voxel_size = get_context().on_gpu() ? 0.013 : 0.018;
  const auto count_mesh_tiles = [&](std::string_view name, std::string_view options) -> int {
    return run_command(
        fmt::format("mesh {0} -o {0} --voxel-size {1} {2}", name, voxel_size, options))["stages"]["mesh"]["tiles"];
  };
  EXPECT_EQ(count_mesh_tiles("unlimited", ""), 1);
  const std::string budget = fmt::format("--memory {}M", find_min_budget_mib());
  run_command("fuse limited " + budget);
  EXPECT_GT(count_mesh_tiles("limited", budget), 1);
  EXPECT_THAT(find_differences("limited", read_results("unlimited")), IsEmpty());
}

TEST_P(Budgets, TooSmallABudgetIsRejectedBeforeAnImageIsDecoded) {
  resize_file(directory / "in/images/view03.jpg", 2000);
  const CommandResult result = run_rayknit(directory, make_arguments("reconstruct in -o out --memory 20M"));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, testing::ContainsRegex("needs [0-9]+ MiB, and 20 MiB may be used; raise --memory"));
  EXPECT_FALSE(exists(directory / "out"));
}

class SeveralRanks : public LargeJobTest {
 protected:
  void SetUp() override {
    if (!has_mpi()) GTEST_SKIP() << "built without Open MPI";
    LargeJobTest::SetUp();
  }
};
RUN_ON(SeveralRanks, get_backend_devices());

TEST_P(SeveralRanks, OneTwoAndThreeRanksWriteTheSameBytes) {
  const nlohmann::json single_rank_report = run_command("reconstruct in -o 1");
  for (const int rank_count : {2, 3}) {
    const nlohmann::json report = parse_report(
        run_rayknit_on_ranks(rank_count, directory, make_arguments(fmt::format("reconstruct in -o {}", rank_count))));
    EXPECT_EQ(report["ranks"], rank_count);
    EXPECT_GE(report["stages"]["mesh"]["tiles"], rank_count);
    EXPECT_EQ(report["stages"]["stereo"]["pixels_after_filter"],
              single_rank_report["stages"]["stereo"]["pixels_after_filter"]);
    EXPECT_THAT(find_differences(std::to_string(rank_count), read_results("1")), IsEmpty()) << rank_count;
  }
}

TEST_P(SeveralRanks, RanksMayOutnumberTheViewsAndRunStagesSeparately) {
  write_project(get_host_threads(), directory / "pair", render_small_scene(2, 160, 120));
  for (const int rank_count : {1, 3}) {
    for (const char* stage : {"stereo pair -o {0}", "fuse {0}", "mesh {0} -o {0}"})
      parse_report(
          run_rayknit_on_ranks(rank_count, directory, make_arguments(fmt::format(fmt::runtime(stage), rank_count))));
  }
  EXPECT_THAT(find_differences("3", read_results("1")), IsEmpty());
}

TEST_P(SeveralRanks, ABadImageOfOneRankEndsAllWithItsName) {
  resize_file(directory / "in/images/view15.jpg", 2000);
  const CommandResult result = run_rayknit_on_ranks(3, directory, make_arguments("reconstruct in -o out"));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, testing::ContainsRegex("error: rank [0-2]: [^\n]*view15.jpg"));
  EXPECT_FALSE(exists(directory / "out/fused.ply"));
}

TEST_P(SeveralRanks, RanksWithDifferentOptionsAreRejected) {
  const TemporaryDirectory mpi_directory;
  const std::string command = make_rayknit_command(make_arguments("reconstruct in -o out"));
  const CommandResult result = run_shell(
      directory, fmt::format("{0} -n 1 {1} : -n 1 {1} --seed 1", make_mpirun_command(mpi_directory), command));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("the ranks differ"));
}

TEST_P(SeveralRanks, AKilledJobIsResumedByAnotherNumberOfRanks) {
  run_command("reconstruct in -o expected");
  const TemporaryDirectory mpi_directory;
  // The job is killed once stereo has reached the full resolution.
  run_shell(
      directory,
      fmt::format("({} -n 3 {} & until ls out/.rayknit-work/*/blobs/maps-0-*/* || ! kill -0 $!; do sleep 0.01; done; "
                  "pkill -KILL -P $!; wait)",
                  make_mpirun_command(mpi_directory), make_rayknit_command(make_arguments("reconstruct in -o out"))));
  ASSERT_FALSE(exists(directory / "out/report.json"));
  EXPECT_TRUE(
      parse_report(run_rayknit_on_ranks(2, directory, make_arguments("reconstruct in -o out"))).contains("resumed"));
  EXPECT_THAT(find_differences("out", read_results("expected")), IsEmpty());
}

}  // namespace
}  // namespace rayknit
