// The adjust command replaces all of its output or nothing, and only its own results or its input in place.

#include <sys/stat.h>

#include "rayknit/pipeline/adjust.h"
#include "support/bundles.h"
#include "support/command.h"

namespace rayknit {
namespace {

using testing::HasSubstr;

/// The directory has a perturbed model as in/ (COLMAP text), binary/ and in.bal, which are not results of adjust.
class AdjustOutputs : public testing::Test {
 protected:
  AdjustOutputs() {
    BundleGenerator generator;
    file.bundle = generator.make_orbit_bundle(std::vector(4, make_radial_camera()));
    generator.perturb_bundle(file.bundle, 0.003);
    file.names = {"a.jpg", "b.jpg", "c.jpg", "d.jpg"};
    write_model("in", BundleFormat::colmap_text);
    write_model("binary", BundleFormat::colmap_binary);
    write_model("in.bal", BundleFormat::bal);
  }

  void write_model(const Path& name, BundleFormat format) const {
    write_bundle(context.threads(), directory / name, file, format);
  }

  Report run_adjust(const Path& input, const Path& output, AdjustModelOptions options = {},
                    std::optional<BundleFormat> format = {}) {
    options.solver.max_iterations = 2;
    options.solver.keep_going = [this](const Iteration&) {
      if (on_iteration) on_iteration();
      return true;
    };
    return adjust(context, directory / input, directory / output, options, format);
  }

  /// Checks that the call throws before the solver starts, names `conflict`, and changes no file.
  void expect_rejected(const Path& input, const Path& output, const std::string& conflict,
                       const AdjustModelOptions& options = {}, std::optional<BundleFormat> format = {}) {
    const auto files = read_files();
    on_iteration = [] { ADD_FAILURE() << "the solver has started"; };
    EXPECT_THAT([&] { run_adjust(input, output, options, format); }, throws_input_error(conflict)) << output;
    on_iteration = {};
    EXPECT_TRUE(read_files() == files) << output;
  }

  [[nodiscard]] bool is_adjusted(const Path& name) const {
    const double cost = compute_reference_cost(read_bundle(context.threads(), directory / name).bundle);
    return cost < 0.01 * compute_reference_cost(file.bundle);
  }

  [[nodiscard]] std::map<std::string, std::string> read_files() const { return read_directory_files(directory.path()); }

  Context context{{.device = "cpu"}};
  TemporaryDirectory directory;
  BundleFile file;
  std::function<void()> on_iteration;
};

TEST_F(AdjustOutputs, InPlaceNeedsNoOverwriteAndLeavesNoOtherFile) {
  write_model("project/sparse/0", BundleFormat::colmap_binary);
  const std::size_t file_count = read_files().size();
  for (const auto& [input, output] :
       {std::pair("in", "in/../in/"), {"project", "project/sparse/0"}, {"in.bal", "./in.bal"}}) {
    run_adjust(input, output);
    EXPECT_TRUE(is_adjusted(output)) << output;
  }
  EXPECT_EQ(read_files().size(), file_count);
  // The files remain the user's.
  expect_rejected("binary", "in", "not written by rayknit");
}

TEST_F(AdjustOutputs, WriteErrorLeavesTheOutputUnchanged) {
  run_adjust("in", "out");
  const auto files = read_files();
  // The limit, 4 or 8 KiB according to the shell, is above the size of the cameras and below that of the images.
  for (const char* arguments : {"in -o in", "in -o in --to colmap-binary", "binary -o out/", "in -o new/nested/",
                                "in.bal -o in.bal", "in -o binary --overwrite"}) {
    const std::string command =
        make_rayknit_command(fmt::format("adjust {} --device cpu --max-iterations 1", arguments));
    const CommandResult result = run_shell(directory, fmt::format("(trap '' XFSZ; ulimit -f 8; {})", command));
    EXPECT_EQ(result.status, 1) << arguments;
    EXPECT_THAT(result.err, AllOf(HasSubstr("the output is unchanged"), Not(HasSubstr("staging")))) << arguments;
    EXPECT_TRUE(read_files() == files) << arguments;
  }
  EXPECT_FALSE(exists(directory / "new"));
}

TEST_F(AdjustOutputs, SolverFailureLeavesNothing) {
  const auto files = read_files();
  on_iteration = [] { throw Error("cancelled"); };
  for (const char* output : {"in", "new/model/", "new/out.bal"}) EXPECT_THROW(run_adjust("in", output), Error);
  EXPECT_TRUE(read_files() == files);
  EXPECT_FALSE(exists(directory / "new"));
}

TEST_F(AdjustOutputs, InPlaceConversionReplacesTheInputsEncoding) {
  run_adjust("binary", "binary", {}, BundleFormat::colmap_text);
  EXPECT_FALSE(exists(directory / "binary/cameras.bin"));
  EXPECT_TRUE(is_adjusted("binary"));
}

TEST_F(AdjustOutputs, InPlaceKeepsASecondModelInTheOtherEncoding) {
  copy(directory / "in", directory / "binary");
  expect_rejected("binary", "binary", "cameras.txt", {}, BundleFormat::colmap_text);
  EXPECT_THAT(run_adjust("binary", "binary").warnings, testing::Contains(HasSubstr("cameras.txt")));
  EXPECT_TRUE(is_adjusted("binary"));
  EXPECT_EQ(read_file(directory / "binary/points3D.txt"), read_file(directory / "in/points3D.txt"));
}

TEST_F(AdjustOutputs, OtherProgramsFilesNeedOverwrite) {
  write_file(directory / "partial/frames.bin", "another program's frames");
  write_file(directory / "notes.txt", "notes");
  for (const char* output : {"binary", "partial", "notes.txt", "in.bal"}) {
    expect_rejected("in", output, "not written by rayknit");
    run_adjust("in", output, {.overwrite = true});
    EXPECT_TRUE(is_adjusted(output)) << output;
  }
  EXPECT_FALSE(exists(directory / "partial/frames.bin"));
}

TEST_F(AdjustOutputs, UnrelatedFilesInTheOutputDirectoryRemain) {
  write_file(directory / "out/project.ini", "settings");
  run_adjust("in", "out", {.overwrite = true});
  run_adjust("binary", "out");
  EXPECT_EQ(read_file(directory / "out/project.ini"), "settings");
}

TEST_F(AdjustOutputs, PreviousResultsAreReplacedUnlessEdited) {
  run_adjust("in", "out");
  run_adjust("out", "out");
  run_adjust("binary", "out");
  EXPECT_FALSE(exists(directory / "out/cameras.txt"));
  for (int i = 0; i < 2; ++i) run_adjust("in", "out.bal");

  write_file(directory / "out/points3D.bin", read_file(directory / "out/points3D.bin") + "edited");
  write_file(directory / "out.bal", read_file(directory / "out.bal") + "\n");
  expect_rejected("in", "out", "points3D.bin: it was modified");
  expect_rejected("in", "out.bal", "out.bal: it was modified");
}

TEST_F(AdjustOutputs, FileCreatedDuringTheSolveIsKept) {
  on_iteration = [&] { write_file(directory / "out/images.txt", "another program's images"); };
  EXPECT_THAT([&] { run_adjust("in", "out"); }, throws_input_error("images.txt"));
  EXPECT_THAT(read_directory_files(directory / "out"),
              testing::ElementsAre(testing::Pair("images.txt", "another program's images")));
}

TEST_F(AdjustOutputs, InputsAreReplacedOnlyInPlace) {
  write_file(directory / "constant.txt", "a.jpg\n");
  expect_rejected("in", "constant.txt", "is an input", {.constant_images = directory / "constant.txt"});
  expect_rejected("in", "in/images.txt", "is an input");

  // These inputs are results of adjust, so only their being inputs protects them.
  run_adjust("in", "out");
  create_directory(directory / "links");
  for (const char* name : {"cameras.txt", "images.txt", "points3D.txt"})
    create_symlink(directory / "out" / name, directory / "links" / name);
  expect_rejected("links", "out", "is an input");
  run_adjust("in", "out.bal");
  create_hard_link(directory / "out.bal", directory / "link.bal");
  expect_rejected("link.bal", "out.bal", "is an input");
}

TEST_F(AdjustOutputs, SpecialFilesAndDirectoriesAreNotReplaced) {
  create_directories(directory / "out");
  create_directories(directory / "nested/images.txt");
  for (const char* name : {"fifo.bal", "fifo", "out/points3D.txt"})
    ASSERT_EQ(mkfifo((directory / name).c_str(), 0600), 0);
  create_symlink("fifo.bal", directory / "link.bal");
  create_symlink("absent.bal", directory / "dangling.bal");

  expect_rejected("in", "fifo.bal", "special file");
  expect_rejected("in", "link.bal", "special file");
  expect_rejected("in", "out", "special file");
  expect_rejected("in", "dangling.bal", "dangling link");
  expect_rejected("in", "fifo", "needs a directory");
  expect_rejected("in", "nested", "is a directory", {.overwrite = true});
  expect_rejected("in", "nested", "is a directory", {}, BundleFormat::bal);
  expect_rejected("in", "absent/", "is a directory", {}, BundleFormat::bal);
  for (const char* name : {"fifo.bal", "link.bal", "fifo", "out/points3D.txt"}) EXPECT_TRUE(is_fifo(directory / name));
  EXPECT_TRUE(is_symlink(directory / "dangling.bal"));
}

TEST_F(AdjustOutputs, UnknownExtensionIsRejectedExceptInPlace) {
  expect_rejected("in.bal", "out.fbx", "selects no format");
  write_model("problem.dat", BundleFormat::bal);
  run_adjust("problem.dat", "problem.dat");
  EXPECT_TRUE(is_adjusted("problem.dat"));
}

TEST_F(AdjustOutputs, InvalidOptionsAreRejectedBeforeWriting) {
  expect_rejected("in", "new/", "`loss_scale_px`", {.solver = {.loss_scale_px = 0}});
  write_file(directory / "list.txt", "a.jpg 1 2 3\n");
  expect_rejected("in", "new/", "`gps`", {.priors = directory / "list.txt", .gps = directory / "list.txt"});
  EXPECT_FALSE(exists(directory / "new"));
}

}  // namespace
}  // namespace rayknit
