// Tests of the command as one of several ranks.

#include <nlohmann/json.hpp>

#include "rayknit/bundle/sparse/adjust.h"
#include "rayknit/io/bundle_file.h"
#include "support/bundles.h"
#include "support/command.h"
#include "support/devices.h"

namespace rayknit {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

int count_occurrences(std::string_view text, std::string_view word) {
  int count = 0;
  for (auto offset = text.find(word); offset != std::string_view::npos; offset = text.find(word, offset + 1)) ++count;
  return count;
}

class Launch : public testing::Test {
 protected:
  Launch() {
    maker.project_observations(truth, 0.5);
    file.bundle = truth;
    maker.perturb_bundle(file.bundle, 0.01);
    for (std::size_t i = 0; i < truth.images.size(); ++i) file.names.push_back(std::to_string(i));
    save_model("in.bal");
  }

  void save_model(const Path& name) const {
    write_bundle(get_host_threads(), directory / name, file, BundleFormat::bal);
  }

  CommandResult run_with_environment(std::string_view environment) {
    return run_shell(directory, fmt::format("{} {}", environment, make_rayknit_command("adjust in.bal -o out.bal")));
  }

  BundleGenerator maker;
  Bundle truth = maker.make_orbit_bundle(std::vector(12, make_radial_camera()), 1000);
  BundleFile file;
  TemporaryDirectory directory;
};

TEST_F(Launch, OneProcessLoadsNoMpi) {
  for (const char* environment : {"", "SLURM_JOB_ID=1 SLURM_NTASKS=4 SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1",
                                  "OMPI_COMM_WORLD_SIZE=1 SLURM_STEP_NUM_TASKS=4", "PMI_SIZE=4 RAYKNIT_ALONE=1"}) {
    const CommandResult result = run_with_environment(fmt::format("LD_DEBUG=files {}", environment));
    EXPECT_EQ(result.status, 0) << environment;
    EXPECT_THAT(result.err, AllOf(HasSubstr("file=libc.so"), Not(HasSubstr("mpi.so")))) << environment;
  }
}

TEST_F(Launch, UnconnectedSlurmTasksAreRejected) {
  const CommandResult result = run_with_environment("SLURM_STEP_NUM_TASKS=2");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, AllOf(HasSubstr("--mpi=pmix"), HasSubstr("RAYKNIT_ALONE")));
  EXPECT_FALSE(exists(directory / "out.bal"));
}

TEST_F(Launch, RanksWithoutTheModuleAreRejected) {
  const CommandResult result = run_shell(
      directory, fmt::format("mkdir bin && cp {} && PMI_SIZE=2 bin/rayknit info", make_rayknit_command("bin")));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("install Open MPI"));
}

TEST_F(Launch, AdjustmentIsCancelledByAnyRank) {
  struct CancellingCommunicator final : Communicator {
    void all_reduce_min(std::span<double> values) const override { std::ranges::fill(values, 0); }
  } const communicator;
  const Context context({.device = "cpu"});
  const AdjustSummary summary = adjust(context, file.bundle, {.cluster = &communicator});
  EXPECT_EQ(summary.stop_reason, StopReason::cancelled);
  EXPECT_EQ(summary.trace.size(), 2);
}

TEST_F(Launch, AdjustmentIgnoresTheRanksOfItsContext) {
  struct UnusedCommunicator final : Communicator {
    [[nodiscard]] RankInfo get_rank_info() const override { return {1, 2}; }
    void all_reduce_sum(std::span<double> /*values*/) const override { ADD_FAILURE(); }
    void all_reduce_min(std::span<double> /*values*/) const override { ADD_FAILURE(); }
  } const communicator;
  adjust(Context({.device = "cpu", .cluster = &communicator}), file.bundle);
  EXPECT_LT(compute_reference_cost(file.bundle), compute_reference_cost(truth));
}

class Ranks : public Launch {
 protected:
  void SetUp() override {
    if (!has_mpi()) GTEST_SKIP() << "built without Open MPI";
  }

  /// Runs adjust on two ranks, each with its own arguments.
  CommandResult run_with_different_arguments(std::string_view first, std::string_view second) {
    const TemporaryDirectory mpi_directory;
    return run_shell(directory,
                     fmt::format("{} -n 1 {} {} : -n 1 {} {}", make_mpirun_command(mpi_directory),
                                 make_rayknit_command("adjust"), first, make_rayknit_command("adjust"), second));
  }

  /// Adjusts in one process and on each of `rank_counts`, compares them, and returns the report of the last.
  json expect_agreement(std::string_view options, std::string_view input = "in.bal",
                        std::initializer_list<int> rank_counts = {3}) {
    const auto adjust_on_ranks = [&](int rank_count) {
      const std::string arguments = fmt::format("adjust {} -o {}.bal --json {}", input, rank_count, options);
      const CommandResult result =
          rank_count == 1 ? run_rayknit(directory, arguments) : run_rayknit_on_ranks(rank_count, directory, arguments);
      EXPECT_EQ(result.status, 0) << result.err;
      return json::parse(result.out)["stages"]["adjust"];
    };
    const json single_rank_stage = adjust_on_ranks(1);
    const Bundle expected = read_bundle(get_host_threads(), directory / "1.bal").bundle;
    const double cost = single_rank_stage["final_cost"];
    EXPECT_LT(cost, single_rank_stage["initial_cost"]);
    json stage;
    for (const int rank_count : rank_counts) {
      SCOPED_TRACE(fmt::format("{} ranks, {}", rank_count, options));
      stage = adjust_on_ranks(rank_count);
      EXPECT_NEAR(stage["final_cost"], cost, 1e-6 * cost);
      // A term that is counted twice in the matrix leads to the same minimum, but by another first step. That step
      // is of sums in float, whose order differs.
      const double first = single_rank_stage["trace"][1]["cost"];
      EXPECT_NEAR(stage["trace"][1]["cost"], first, 1e-3 * first);
      for (const char* key : {"initial_cost", "stop_reason", "observations", "left_out"})
        EXPECT_EQ(stage[key], single_rank_stage[key]) << key;
      const Bundle actual = read_bundle(get_host_threads(), directory / fmt::format("{}.bal", rank_count)).bundle;
      // The cameras are 8 from the points, and the noise moves them by about 0.01.
      EXPECT_LT(compute_max_center_error(actual, expected), 1e-4);
      EXPECT_NEAR(compute_reference_cost(actual), compute_reference_cost(expected),
                  1e-4 * compute_reference_cost(expected));
    }
    return stage;
  }
};

TEST_F(Ranks, AgreeByEitherSolver) {
  EXPECT_EQ(expect_agreement("--linear-solver cg", "in.bal", {2, 3})["trace"][1]["cholesky"], false);
  EXPECT_EQ(expect_agreement("--linear-solver cholesky", "in.bal", {2, 3})["trace"][1]["cholesky"], true);
}

TEST_F(Ranks, AgreeWhereEachObservesDifferentImages) {
  file.bundle = maker.make_corridor_bundle(60, 30);
  maker.project_observations(file.bundle, 0.3);
  maker.perturb_bundle(file.bundle, 0.002);
  file.names.resize(60);
  save_model("corridor.bal");
  EXPECT_EQ(expect_agreement("--fixed-intrinsics", "corridor.bal")["trace"].back()["cholesky"], true);
}

TEST_F(Ranks, AgreeOnSharedIntrinsicsAndConstants) {
  write_file(directory / "points.txt", "3\n500\n990\n");
  write_file(directory / "images.txt", "4\n");
  expect_agreement("--shared-intrinsics --constant-points points.txt --constant-images images.txt");
  const Bundle before = read_bundle(get_host_threads(), directory / "in.bal").bundle;
  const Bundle after = read_bundle(get_host_threads(), directory / "3.bal").bundle;
  for (const int point : {3, 500, 990}) {
    EXPECT_EQ(after.points[point].x, before.points[point].x);
    EXPECT_NE(after.points[point + 1].x, before.points[point + 1].x);
  }
}

TEST_F(Ranks, AgreeOnOutliers) {
  for (std::size_t i = 0; i < file.bundle.observations.size(); i += 100) file.bundle.observations[i].pixel.y += 40;
  save_model("in.bal");
  EXPECT_GE(expect_agreement("--loss huber --max-error-px 4")["left_out"]["outliers"],
            file.bundle.observations.size() / 100);
}

TEST_F(Ranks, CountPriorsOnce) {
  std::string lines;
  for (std::size_t i = 0; i < truth.images.size(); ++i) {
    const Vec3d centre = truth.camera_from_world(truth.images[i]).centre() + maker.sample_normal_vector(0.005);
    lines += fmt::format("{} {} {} {} 0.005\n", i, centre.x, centre.y, centre.z);
  }
  write_file(directory / "priors.txt", lines);
  expect_agreement("--priors priors.txt --linear-solver cg");
  expect_agreement("--priors priors.txt --linear-solver cholesky");
}

TEST_F(Ranks, AllRetriangulateOutlierPoints) {
  // These points are mirrored through a camera, from where no step converges.
  for (std::size_t i = 10; i < truth.observations.size(); i += 1500) {
    const BundleObservation& observation = truth.observations[i];
    file.bundle.points[observation.point] =
        2. * truth.frames[observation.image].pose.centre() - truth.points[observation.point];
  }
  save_model("in.bal");
  for (const int rank_count : {2, 3}) {
    ASSERT_EQ(run_rayknit_on_ranks(rank_count, directory, "adjust in.bal -o out.bal").status, 0);
    EXPECT_LT(compute_reference_cost(read_bundle(get_host_threads(), directory / "out.bal").bundle),
              compute_reference_cost(truth));
  }
}

TEST_F(Ranks, MayOutnumberThePoints) {
  std::erase_if(file.bundle.observations, [](const BundleObservation& observation) { return observation.point > 1; });
  file.bundle.points.resize(2);
  save_model("in.bal");
  expect_agreement("--structure-only");
}

TEST_F(Ranks, EachHoldsOnlyItsPartition) {
  // The complete problem takes about 550 KiB.
  constexpr std::string_view arguments = "adjust in.bal -o out.bal --memory 300K";
  EXPECT_THAT(run_rayknit(directory, arguments).err, HasSubstr("raise --memory"));
  EXPECT_EQ(run_rayknit_on_ranks(3, directory, arguments).status, 0);
}

TEST_F(Ranks, StopTogetherWhenOneIsOutOfTime) {
  const CommandResult result =
      run_with_different_arguments("in.bal -o out.bal --json --max-seconds 500", "in.bal -o out.bal --max-seconds 0");
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(json::parse(result.out)["stages"]["adjust"]["stop_reason"], "max_seconds");
}

TEST_F(Ranks, OnlyTheRootPrintsAndWrites) {
  const CommandResult result = run_with_different_arguments("in.bal -o first.bal", "in.bal -o second/out.bal");
  EXPECT_EQ(result.status, 0);
  for (const char* arguments : {"device: ", "ranks: 2", "done in "})
    EXPECT_EQ(count_occurrences(result.err, arguments), 1) << arguments;
  EXPECT_TRUE(exists(directory / "first.bal"));
  EXPECT_FALSE(exists(directory / "second"));
}

TEST_F(Ranks, AnErrorOnOneEndsAllWithItsMessage) {
  const CommandResult result = run_with_different_arguments("in.bal -o out.bal", "absent.bal -o out.bal");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, testing::ContainsRegex("error: rank 1: [^\n]*absent.bal"));
  EXPECT_FALSE(exists(directory / "out.bal"));
}

TEST_F(Ranks, WithDifferentModelsOrDevicesAreRejected) {
  file.bundle.observations.pop_back();
  save_model("other.bal");
  EXPECT_THAT(run_with_different_arguments("in.bal -o out.bal", "other.bal -o out.bal").err,
              HasSubstr("different models"));
  if (get_cpu_targets().size() == 1) return;
  EXPECT_THAT(run_with_different_arguments("in.bal -o out.bal", "in.bal -o out.bal --device cpu:scalar").err,
              HasSubstr("different kinds of device"));
}

TEST_F(Ranks, ThatMpiDoesNotConnectAreRejected) {
  const CommandResult result = run_with_environment(fmt::format("TMPDIR='{}' PMI_SIZE=2", directory.path().string()));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("MPI does not connect them"));
}

TEST_F(Ranks, SingleProcessCommandsRejectSeveral) {
  for (const char* arguments : {"info", "demo -o out", "track video.mp4 -o out"}) {
    const CommandResult result = run_rayknit_on_ranks(2, directory, arguments);
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("cannot share its work among 2 ranks"));
  }
}

}  // namespace
}  // namespace rayknit
