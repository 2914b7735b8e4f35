// Interrupted runs, and output directories that already contain files.

#include "rayknit/core/noise.h"
#include "rayknit/core/timer.h"
#include "rayknit/io/file/directory_lock.h"
#include "rayknit/io/photo.h"
#include "support/large_job_test.h"

namespace rayknit {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

/// The largest view determines the memory of every view, and the pixel count determines the time. So with one large
/// view, the project does not fit the minimum budget, and is still quick.
SyntheticScene render_scene_with_one_large_view() {
  std::vector cameras(16, SyntheticOptions::synthetic_camera(96, 72));
  cameras[0] = SyntheticOptions::synthetic_camera(300, 225);
  return render_scene(get_host_threads(), {cameras});
}

class Resume : public LargeJobTest {
 protected:
  explicit Resume(const SyntheticScene& scene = render_scene_with_one_large_view()) : LargeJobTest(scene) {}

  /// Kills `kill_count` runs at random times. The run after each must write the bytes of an uninterrupted one.
  void expect_resumption_after_kills(int kill_count, const std::string& options) {
    const Timer timer;
    run_command("reconstruct in -o expected " + options);
    double seconds = timer.get_elapsed_seconds();
    const Files expected = read_results("expected");
    const std::string command = "reconstruct in -o out " + options;
    for (int attempt = 0; kill_count > 0; ++attempt) {
      remove_all(directory / "out");
      const double kill_seconds = seconds * (1 + sample_white_noise(options.size(), attempt)) / 2;
      const char* const signal = attempt % 5 == 0 ? "INT" : "KILL";
      SCOPED_TRACE(fmt::format("SIG{} after {:.3f} s", signal, kill_seconds));
      if (run_shell(directory, fmt::format("timeout -s {} {:.3f} {}", signal, kill_seconds,
                                           make_rayknit_command(make_arguments(command))))
              .status == 0) {
        seconds *= 0.9;
        continue;
      }
      --kill_count;
      run_command(command);
      ASSERT_THAT(find_differences("out", expected), IsEmpty());
    }
  }

  /// Leaves unfinished work, since the cloud exceeds the file size limit.
  void interrupt_fusion(std::string_view options) {
    const CommandResult result = run_shell(
        directory, fmt::format("trap '' XFSZ; prlimit --fsize=2000000 {}",
                               make_rayknit_command(make_arguments(fmt::format("reconstruct in -o out {}", options)))));
    ASSERT_THAT(result.err, HasSubstr("cannot write it"));
  }

  /// Replaces the directory `target` by a copy of `source` with the same mtimes.
  void copy_directory(std::string_view source, std::string_view target) const {
    ASSERT_EQ(run_shell(directory, fmt::format("rm -rf {1} && cp -a {0} {1}", source, target)).status, 0);
  }

  std::string get_min_memory_option() { return fmt::format("--memory {}M", find_min_budget_mib()); }

  const Path staging_directory = "out/.rayknit-work/stereo/output";
};
RUN_ON(Resume, get_backend_devices());

/// The views of this project fit any budget.
class ResumeSmallProject : public Resume {
 protected:
  ResumeSmallProject() : Resume(render_small_scene(6, 160, 120)) {}
};
RUN_ON(ResumeSmallProject, get_backend_devices());

// A kill costs about 4 seconds on two slow cores, so the time limit of CI bounds their number.
TEST_P(Resume, AfterKillsWithViewsOnDisk) {
  expect_resumption_after_kills(get_context().on_gpu() ? 4 : 5, get_min_memory_option());
  const nlohmann::json report = nlohmann::json::parse(read_file(directory / "expected/report.json"));
  EXPECT_TRUE(get_context().on_gpu() || report["stages"]["stereo"]["batches"] > 1);
}

TEST_P(ResumeSmallProject, AfterKillsWithViewsInMemory) {
  expect_resumption_after_kills(get_context().on_gpu() ? 2 : 4, "");
}

TEST_P(Resume, AfterTheDiskWasFullAtEachStage) {
  const auto run_on_small_disk = [&](std::string_view script) {
    write_file(directory / "script",
               fmt::format("set -e; mkdir -p disk; mount -t tmpfs -o size=10m tmpfs disk\n{}", script));
    return run_shell(directory, "unshare --map-root-user --mount sh script");
  };
  if (run_on_small_disk("").status != 0) GTEST_SKIP() << "cannot mount a small disk";
  run_command("reconstruct in -o expected");
  const CommandResult result = run_on_small_disk(fmt::format(
      "for size in $(seq 20 10 400); do {} && break; mount -o remount,size=${{size}}m disk; done; cp -r disk/out out",
      make_rayknit_command(make_arguments("reconstruct in -o disk/out " + get_min_memory_option()))));
  EXPECT_THAT(result.err, HasSubstr("No space left on device; free some disk space, and run the same command again"));
  EXPECT_TRUE(parse_report(result).contains("resumed"));
  EXPECT_THAT(find_differences("out", read_results("expected")), IsEmpty());
}

TEST_P(Resume, RewritesOnlyWhatIsMissing) {
  const std::string options = get_min_memory_option();
  interrupt_fusion(options);
  const Path map = directory / "out/stereo/depth_maps/view00.jpg.geometric.bin";
  EXPECT_FALSE(exists(map));
  const auto mtime = last_write_time(directory / staging_directory / map.lexically_relative(directory / "out"));
  EXPECT_EQ(run_command("reconstruct in -o out " + options)["resumed"], "an interrupted run's work was used");
  EXPECT_EQ(last_write_time(map), mtime);

  const Files expected = read_results("out");
  const nlohmann::json repeated_report = run_command("reconstruct in -o out");
  EXPECT_EQ(repeated_report["resumed"], "the results were already there");
  EXPECT_GT(repeated_report["stages"]["fuse"]["points"], 10'000);
  EXPECT_EQ(last_write_time(map), mtime);

  for (const Path& removed_file : {map, directory / "out/mesh.ply"}) {
    remove(removed_file);
    run_command("reconstruct in -o out");
    EXPECT_THAT(find_differences("out", expected), IsEmpty());
  }
}

TEST_P(Resume, DoesNotRepeatAdjustment) {
  const std::string options = "--adjust";
  run_command("reconstruct in -o expected " + options);
  interrupt_fusion(options);
  const Path saved_report = directory / "out/.rayknit-work/stereo/blobs/adjust/1";
  const std::string saved_bytes = read_file(saved_report);
  const nlohmann::json report = run_command("reconstruct in -o out " + options);
  EXPECT_THAT(saved_bytes, HasSubstr(report["stages"]["adjust"]["seconds"].dump()));
  EXPECT_THAT(find_differences("out", read_results("expected")), IsEmpty());
}

TEST_P(Resume, RewritesFilesThatAPowerLossTruncated) {
  const std::string options = get_min_memory_option();
  run_command("reconstruct in -o expected");
  interrupt_fusion(options);
  copy_directory("out", "interrupted");
  for (const Path& truncated_directory : {staging_directory / "stereo/normal_maps", Path("out/.rayknit-work")}) {
    copy_directory("interrupted", "out");
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory / truncated_directory)) {
      if (entry.is_regular_file() && entry.file_size() > 4096) resize_file(entry, 4096);
    }
    run_command("reconstruct in -o out " + options);
    EXPECT_THAT(find_differences("out", read_results("expected")), IsEmpty()) << truncated_directory;
  }
}

TEST_P(Resume, NeverUsesWorkOnOtherInputsOrOptions) {
  const auto modify_image = [&] {
    const Path path = directory / "in/images/view07.jpg";
    const auto mtime = last_write_time(path);
    Photo photo = read_photo(path);
    std::ranges::fill_n(photo.values.begin(), 30 * photo.width, rgba(0, 0, 0));
    write_photo(path, photo);
    last_write_time(path, mtime);
  };
  const auto modify_focal_length = [&] { replace_in_file(directory / "in/sparse/cameras.txt", "285 285", "286 286"); };
  const std::pair<std::function<void()>, const char*> changes[] = {
      {modify_image, ""}, {modify_focal_length, ""}, {[] {}, "--seed 1"}};
  const std::string budget = get_min_memory_option();
  interrupt_fusion(budget);
  copy_directory("out", "interrupted");
  copy_directory("in", "original");
  // Without a change, the copies are resumed.
  copy_directory("original", "in");
  copy_directory("interrupted", "out");
  EXPECT_TRUE(run_command("reconstruct in -o out " + budget).contains("resumed"));
  for (const auto& [change, options] : changes) {
    remove_all(directory / "expected");
    copy_directory("original", "in");
    copy_directory("interrupted", "out");
    change();
    EXPECT_FALSE(run_command(fmt::format("reconstruct in -o out {} {}", budget, options)).contains("resumed"));
    run_command(fmt::format("reconstruct in -o expected {}", options));
    EXPECT_THAT(find_differences("out", read_results("expected")), IsEmpty()) << options;
  }
  EXPECT_FALSE(run_command("reconstruct in -o out --seed 1 --voxel-size 0.1").contains("resumed"));
}

TEST_P(ResumeSmallProject, ASecondRunOnTheDirectoryIsRejected) {
  const io::DirectoryLock lock(directory / "out");
  const CommandResult result = run_rayknit(directory, make_arguments("reconstruct in -o out"));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("another run of rayknit is writing there"));
  EXPECT_THAT(read_directory_files(directory / "out"), testing::SizeIs(1));
}

TEST_P(Resume, KeepsTheUsersFiles) {
  const auto add_user_files = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) write_file(directory / "out" / name, "user data");
  };
  add_user_files({"notes.txt", "scan.ply", "video.mp4.123.partial"});
  interrupt_fusion("--seed 1");
  run_command("stereo in -o out --max-image-size 100");
  add_user_files({"images/user.jpg", "sparse/notes.txt", "stereo/depth_maps/edited.bin"});
  run_command("reconstruct in -o out --quality fast");
  EXPECT_EQ(std::ranges::count(read_results("out"), "user data", &Files::value_type::second), 6);
}

TEST_P(ResumeSmallProject, OpensAWorkspaceWithoutAFormatAndRejectsALaterOne) {
  run_command("reconstruct in -o out");
  const Files expected = read_results("out");
  EXPECT_THAT(expected.at(".rayknit"), testing::EndsWith("format 1\n"));
  replace_in_file(directory / "out/.rayknit", "format 1\n", "");
  remove(directory / "out/report.json");
  EXPECT_GT(run_command("fuse out")["stages"]["fuse"]["points"], 10'000);
  run_command("reconstruct in -o out");
  EXPECT_THAT(find_differences("out", expected), IsEmpty());

  replace_in_file(directory / "out/.rayknit", "format 1", "format 2");
  const Files later_format_files = read_results("out");
  for (const char* command : {"reconstruct in -o out", "fuse out", "mesh out -o out", "mesh out -o elsewhere"})
    EXPECT_THAT(run_rayknit(directory, make_arguments(command)).err, HasSubstr("a later release")) << command;
  EXPECT_THAT(find_differences("out", later_format_files), IsEmpty());
}

}  // namespace
}  // namespace rayknit
