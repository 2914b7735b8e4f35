#include "support/command.h"

#include <nlohmann/json.hpp>

#include "rayknit/pipeline/reconstruct.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Command : public testing::Test {
 protected:
  Command() { write_project(get_host_threads(), directory / "project", render_small_scene(3, 160, 120)); }
  [[nodiscard]] CommandResult run_command(std::string_view arguments) const {
    return run_rayknit(directory, arguments);
  }

  TemporaryDirectory directory;
};

TEST_F(Command, PrintsTheDeviceFirstAndTheResultLast) {
  const CommandResult result = run_command("reconstruct project -o dense");
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, StartsWith("device: "));
  EXPECT_THAT(result.err,
              testing::EndsWith("the textured mesh is textured.glb in dense\nto look at it, open dense/report.html\n"));
}

TEST_F(Command, JsonPrintsTheReportAndQuietSuppressesProgress) {
  const CommandResult result =
      run_command("stereo project -o dense --json --quiet --quality BEST --threads 3 --seed 5 --memory 1G");
  EXPECT_EQ(result.err, "");
  EXPECT_EQ(result.out, read_file(directory / "dense/report.json"));
  const auto report = nlohmann::json::parse(result.out);
  EXPECT_EQ(report["threads"], 3);
  EXPECT_EQ(report["stages"]["stereo"]["quality"], "best");
  EXPECT_EQ(report["stages"]["stereo"]["seed"], 5);
  EXPECT_EQ(run_command("fuse dense").status, 0);
  EXPECT_TRUE(exists(directory / "dense/fused.ply"));
}

TEST_F(Command, ShortTasksDoNotInitializeTheGpu) {
  for (const char* arguments : {"adjust project -o adjusted", "convert project -o views --to mvsnet",
                                "colmap bundle_adjuster --input_path project/sparse --output_path refined"}) {
    EXPECT_THAT(run_command(arguments).err, HasSubstr("starting a GPU would take longer")) << arguments;
  }
  write_file(directory / "large.txt", std::string(3'000'000, ' '));
  EXPECT_FALSE(is_small_model(directory / "large.txt"));
}

TEST_F(Command, DemoTurnsPhotosIntoATexturedModelAndPrintsItsDepthError) {
  const CommandResult result = run_command("demo -o demo --quality fast --json");
  EXPECT_THAT(result.err, HasSubstr("error against the true depth"));
  const auto report = nlohmann::json::parse(result.out);
  EXPECT_EQ(report["stages"]["map"]["registered_image_count"], 8);
  EXPECT_GT(report["score"]["within_1_percent"], 0.85);
  EXPECT_GT(file_size(directory / "demo/textured.glb"), 100'000);
}

TEST_F(Command, UsageErrorsExitWithStatusTwo) {
  for (const char* arguments : {"", "rebuild", "reconstruct project", "stereo project -o dense --quality good",
                                "info --device tpu", "info --threads 0"}) {
    EXPECT_EQ(run_command(arguments).status, 2) << arguments;
  }
  EXPECT_EQ(run_command("--help").status, 0);
}

TEST_F(Command, InvalidOptionValuesAreUsageErrorsThatNameTheFlag) {
  for (const auto& [flags, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"--window-size 8", "--window-size is 8, and must be odd, from 3 to 31"},
           {"--best-n two", "--best-n is 'two', and must be an integer"},
           {"--seed -1", "--seed is -1, and must be at least 0"},
           {"--to glb,bal", "--to is 'glb,bal', and must be one of gaussian-splatting"},
           {"--loss huber", "--loss requires --adjust"},
           {"--adjust --priors a --gps b", "--priors excludes --gps"},
           {"--adjust --structure-only --refine-principal-point", "excludes"}}) {
    const CommandResult result = run_command(fmt::format("reconstruct project -o dense {}", flags));
    EXPECT_EQ(result.status, 2) << flags;
    EXPECT_THAT(result.err, HasSubstr(message));
  }
  EXPECT_FALSE(exists(directory / "dense"));
}

TEST_F(Command, LibraryErrorsNameFlagsAndPrecedeAnyOutput) {
  for (const auto& [arguments, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"reconstruct project -o out --masks absent", "--masks is 'absent', but there is no such directory"},
           {"reconstruct project -o out --depth-min 3 --depth-max 2",
            "--depth-min is 3, and must be less than --depth-max"},
           {"reconstruct project -o out --fps 10", "--fps is 10, but is not used for"},
           {"reconstruct project -o out --fixed-focal-length", "--fixed-focal-length is true, but is not used for"},
           {"stereo project -o out --voxel-size 0.1", "--voxel-size is 0.1, but is not used for"},
           {"adjust project -o out --priors absent", "--priors is 'absent', but there is no such file"},
           {"convert project -o out --to mvsnet --max-points 5", "--max-points is 5, but is used only if --to is"},
           {"info --fps 10", "--fps is 10, but is not used for"}}) {
    const CommandResult result = run_command(arguments);
    EXPECT_EQ(result.status, 1) << arguments;
    EXPECT_THAT(result.err, HasSubstr(message));
    EXPECT_FALSE(exists(directory / "out")) << arguments;
  }
}

TEST_F(Command, EveryCommandThatWritesHasOverwrite) {
  for (const char* command :
       {"reconstruct", "demo", "sfm", "adjust", "stereo", "fuse", "track", "mesh", "texture", "convert", "colmap"})
    EXPECT_THAT(run_command(fmt::format("{} --help", command)).out, HasSubstr("--overwrite")) << command;
}

TEST_F(Command, MisspelledNamesGetASuggestion) {
  EXPECT_THAT(run_command("reconstrut project").err, StartsWith("reconstrut is unknown; did you mean reconstruct?"));
  EXPECT_THAT(
      run_command("stereo project --qualty=fast --max_image_size 5").err,
      StartsWith(
          "--qualty is unknown; did you mean --quality?\n--max_image_size is unknown; did you mean --max-image-size?"));
  EXPECT_THAT(run_command("info --thread 2").err, HasSubstr("did you mean --threads?"));
  EXPECT_THAT(run_command("info --elephant").err, testing::Not(HasSubstr("did you mean")));
}

TEST_F(Command, TheExamplesInTheHelpRun) {
  // Each example reads the outputs of previous ones. Those of track and sfm are omitted because they need other inputs.
  for (const char* command : {"info", "adjust", "stereo", "colmap", "fuse", "reconstruct", "texture", "convert"}) {
    const std::string help = run_command(fmt::format("{} --help", command)).out;
    const std::size_t example_offset = help.find("Example:\n  rayknit ") + 19;
    EXPECT_EQ(help.find("Example", example_offset), std::string::npos) << command;
    EXPECT_EQ(run_command(help.substr(example_offset, help.find('\n', example_offset) - example_offset)).status, 0)
        << command;
  }
  EXPECT_EQ(run_command("reconstruct project -o dense --to glb,NPY --to obj").status, 0);
  for (const char* name : {"mesh.glb", "mesh.obj", "npy/depth/view00.npy"})
    EXPECT_TRUE(exists(directory / "dense" / name)) << name;
}

TEST_F(Command, AnAbsentGpuFailsBeforeAnyWork) {
  const CommandResult result = run_command("reconstruct project -o dense --device cuda:99");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, StartsWith("error: cannot use cuda:99"));
  EXPECT_FALSE(exists(directory / "dense"));
}

TEST_F(Command, InfoReportsWhetherAnInputIsUsable) {
  EXPECT_THAT(run_command("info project").out, HasSubstr("ready for rayknit reconstruct"));
  remove(directory / "project/images/view01.jpg");
  const CommandResult result = run_command("info project");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.out, HasSubstr("view01.jpg"));
}

}  // namespace
}  // namespace rayknit
