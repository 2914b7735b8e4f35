// A kill and a full disk in each stage of reconstruct(). cli/resume_test.cpp has kills at random times.

#include "rayknit/io/depth_image.h"
#include "rayknit/pipeline/reconstruct.h"
#include "support/command.h"
#include "support/devices.h"
#include "support/file_size_limit.h"
#include "support/flight.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

class InterruptedStages : public DeviceTest {
 protected:
  /// The first progress report of `stage` with at least this fraction.
  struct FaultPosition {
    std::string_view stage;
    double min_fraction = 0;
  };

  /// Interrupts a run at each of `positions` in turn, each run resuming the previous one. The last run must write the
  /// bytes of an uninterrupted one.
  void expect_resumption(std::initializer_list<FaultPosition> positions) const {
    run_to_completion();
    const auto expected = read_results();
    for (const auto interrupt_run : {&InterruptedStages::kill_run, &InterruptedStages::fill_disk}) {
      remove_all(output_directory);
      for (const FaultPosition& position : positions) {
        SCOPED_TRACE(position.stage);
        (this->*interrupt_run)(position);
        EXPECT_FALSE(exists(output_directory / "mesh.ply"));
      }
      run_to_completion();
      const auto actual = read_results();
      for (const auto& [name, bytes] : actual)
        EXPECT_TRUE(expected.contains(name) && expected.at(name) == bytes) << name;
      EXPECT_EQ(actual.size(), expected.size());
    }
  }

  TemporaryDirectory directory;
  const Path input_directory = directory / "in", output_directory = directory / "out";
  ReconstructOptions options{.texture_size = 256};

 private:
  void run_to_completion() const { reconstruct(get_context(), input_directory, output_directory, options); }

  void run_with_fault(FaultPosition position, const std::function<void()>& inject_fault) const {
    bool is_injected = false;
    const Context context = make_context({.progress = [&](std::string_view stage, double fraction) {
      if (stage == position.stage && fraction >= position.min_fraction && !std::exchange(is_injected, true))
        inject_fault();
    }});
    reconstruct(context, input_directory, output_directory, options);
  }

  /// Leaves the files as they are at `position`, without the changes that unwinding makes.
  void kill_run(FaultPosition position) const {
    const auto copy_and_stop = [&] {
      // The copy may miss a file that a background thread renames, so its status is ignored.
      run_shell(directory, "cp -a out killed");
      throw std::logic_error("killed");
    };
    ASSERT_THROW(run_with_fault(position, copy_and_stop), std::logic_error);
    remove_all(output_directory);
    rename(directory / "killed", output_directory);
  }

  void fill_disk(FaultPosition position) const {
    const auto run_on_full_disk = [&] {
      std::optional<ScopedFileSizeLimit> limit;
      run_with_fault(position, [&] { limit.emplace(0); });
    };
    EXPECT_THAT(run_on_full_disk, testing::ThrowsMessage<Error>(testing::HasSubstr("cannot write")));
  }

  /// Omits the reports and the manifest, which contain timings and mtimes.
  [[nodiscard]] std::map<std::string, std::string> read_results() const {
    auto files = read_directory_files(output_directory);
    EXPECT_EQ(files.erase("report.json") + files.erase("report.html") + files.erase(".rayknit-manifest"), 3);
    EXPECT_TRUE(files.contains("textured.glb"));
    return files;
  }
};
RUN_ON(InterruptedStages, get_backend_devices());

TEST_P(InterruptedStages, PhotosWithoutPosesGiveTheSameModelMeshAndMaps) {
  const Threads& threads = get_context().threads();
  write_flight_photos(
      threads, input_directory,
      synthetic::render_flight(threads, {.strip_count = 2, .photos_per_strip = 3, .width = 240, .height = 180}));
  options.max_image_size = 64;
  options.to = {ExportFormat::orthophoto, ExportFormat::dsm, ExportFormat::las};
  // Georeferencing follows the end of "map", and the second half of "mesh" refines the surface and fills its holes.
  expect_resumption({{"features", 1}, {"matching"}, {"map"}, {"map", 1}, {"mesh", 0.5}, {"texture", 0.5}, {"maps"}});
}

// Loop closure is part of "track", and writes no files of its own.
TEST_P(InterruptedStages, AVideoGivesTheSameTrajectoryAndMesh) {
  for (int i = 0; i < 16; ++i)
    write_photo(input_directory / fmt::format("{}.jpg", i), convert_to_photo(render_video_frame(get_video_pose(i))));
  options.max_image_size = 64;
  expect_resumption({{"track", 0.5}, {"track", 1}, {"texture"}});
}

TEST_P(InterruptedStages, AnRgbdRecordingGivesTheSameTrajectoryAndMesh) {
  for (int i = 0; i < 4; ++i) {
    const Pose pose{Rotation::from_vector({-0.2, 0.5 + 0.02 * i, 0}), {0.1 + 0.02 * i, 0, -0.2}};
    const RgbdFrame frame = render_rgbd_frame(pose, Room{});
    write_depth_image(input_directory / fmt::format("frame-{:06}.depth.png", i), std::get<0>(frame.depth));
    write_photo(input_directory / fmt::format("frame-{:06}.color.png", i), frame.colour);
  }
  write_file(input_directory / "calibration.txt", "150 150 79.5 60.5\n");
  options.surface.tracker.voxel_size = 0.05;
  expect_resumption({{"track", 0.5}, {"mesh"}, {"texture", 0.5}});
}

}  // namespace
}  // namespace rayknit
