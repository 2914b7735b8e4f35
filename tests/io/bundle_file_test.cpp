#include "rayknit/io/bundle_file.h"

#include "rayknit/bundle/sparse/intrinsics.h"
#include "support/bundles.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

// In each sample, the first point projects to (25, -50) in the second camera, with y down, and is measured at (26,
// -50).
const std::map<std::string, std::string> sample_texts = {
    {"a.bal",
     "2 2 3\n1 0 26 50\n0 1 0 0\n0 0 0 50\n"
     "0 0 0 0 0 0 100 0 0\n0 0 0 1 0 0 100 0 0\n0 2 -4\n0 0 -1\n"},
    {"a.out",
     "# Bundle file v0.3\n3 1\n0 0 0\n0 0 0\n0 0 0\n0 0 0\n0 0 0\n"
     "100 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0\n100 0 0\n1 0 0\n0 1 0\n0 0 1\n0 0 0\n"
     "0 2 -4\n1 2 3\n2 1 17 26 50 2 5 0 50\n"},
    {"a.nvm",
     "NVM_V3\n\n2\nmy photo 1.jpg\t100 1 0 0 0 0 0 0 0 0\nb.jpg\t100 1 0 0 0 -1 0 0 0 0\n\n"
     "1\n0 -2 4 1 2 3 2 1 17 26 -50 0 5 0 -50\n\n"
     "1\nc.jpg\t90 1 0 0 0 0 0 0 0 0\n\n1\n0 0 1 9 9 9 1 0 3 0 0\n\n0\n\n# PLY files\n1 0\n"},
    {"r.nvm",
     "NVM_V3_R9T\n\n2\na.jpg\t100 1 0 0 0 1 0 0 0 1 0 0 0 0 0\nb.jpg\t100 1 0 0 0 1 0 0 0 1 1 0 0 0 0\n\n"
     "1\n0 -2 4 1 2 3 2 1 17 26 -50 0 5 0 -50\n\n0\n"}};

class BundleFiles : public testing::Test {
 protected:
  [[nodiscard]] BundleFile read_named_file(const std::string& name) const {
    return read_bundle(get_host_threads(), directory / name);
  }
  [[nodiscard]] BundleFile read_named_file(const std::string& name, const std::string& text) const {
    write_file(directory / name, text);
    return read_named_file(name);
  }
  void write_named_file(const std::string& name, const BundleFile& file) const {
    write_bundle(get_host_threads(), directory / name, file, format_for(directory / name, file.format));
  }

  /// Returns a bundle that is large enough to be read and written in several chunks.
  static BundleFile make_large_file() {
    BundleGenerator generator;
    BundleFile file;
    file.bundle = generator.make_corridor_bundle(50, 100);
    generator.project_observations(file.bundle, 0.5);
    for (int i = 0; i < 50; ++i) file.names.push_back("image " + std::to_string(i) + ".jpg");
    return file;
  }

  TemporaryDirectory directory;
};

TEST_F(BundleFiles, AxesFollowEachFormatAndTheTextRoundTrips) {
  for (const auto& [name, text] : sample_texts) {
    const BundleFile file = read_named_file(name, text);
    EXPECT_NEAR(compute_reference_cost(file.bundle), 0.5, 1e-12) << name;
    EXPECT_EQ(file.bundle.observations[0].pixel.y, -50) << name;
    write_named_file(name, file);
    const auto normalize_text = [](std::string result) {
      std::ranges::replace(result, '\n', ' ');
      for (std::size_t offset = 0; (offset = result.find("-0 ")) != std::string::npos;) result.erase(offset, 1);
      return result;
    };
    EXPECT_EQ(normalize_text(read_file(directory / name)), normalize_text(text));
  }
}

TEST_F(BundleFiles, LineEndingsAndCommentsAreIgnored) {
  for (const auto& [name, text] : sample_texts) {
    for (const char* line_end : {"\r\n", "\r", " \n\n", "\n# a comment\n"}) {
      EXPECT_NEAR(
          compute_reference_cost(read_named_file(name, "\xEF\xBB\xBF" + replace_all(text, "\n", line_end)).bundle), 0.5,
          1e-12)
          << name;
    }
  }
  for (const auto& [from, to] : {std::pair("\n", " "), {" ", "\n"}}) {
    EXPECT_EQ(compute_reference_cost(read_named_file("a.bal", replace_all(sample_texts.at("a.bal"), from, to)).bundle),
              0.5);
  }
}

TEST_F(BundleFiles, ConversionsKeepTheCostAndTheOrder) {
  BundleFile file = make_large_file();
  change_distortion(file.bundle, Distortion::none);
  const double cost = compute_reference_cost(file.bundle);
  for (const char* name : {"a.txt", "b.bal.gz", "c.bal.BZ2", "d.out.xz", "colmap/", "e.out", "f.nvm.gz"}) {
    if (std::string_view(name) == "f.nvm.gz") change_distortion(file.bundle, Distortion::measurement);
    write_named_file(name, file);
    const BundleFile reread_file = read_named_file(name);
    EXPECT_EQ(reread_file.format, format_for(directory / name, file.format));
    EXPECT_NEAR(compute_reference_cost(reread_file.bundle) / cost, 1, 1e-10) << name;
    EXPECT_TRUE(std::ranges::equal(reread_file.bundle.observations, file.bundle.observations, {},
                                   &BundleObservation::image, &BundleObservation::image));
    file = reread_file;
  }
  EXPECT_TRUE(read_file(directory / "c.bal.BZ2").starts_with("BZh"));
}

TEST_F(BundleFiles, AnUnrepresentableCameraIsRejected) {
  BundleFile file = make_large_file();
  EXPECT_THAT([&] { write_named_file("a.nvm", file); },
              throws_input_error("RADIAL camera of image image 0.jpg", "`distortion` measurement"));
  file.bundle.cameras[0].model = CameraModel::fov;
  EXPECT_THAT([&] { write_named_file("a.bal", file); }, throws_input_error("FOV", "COLMAP directory"));
  EXPECT_TRUE(read_directory_files(directory.path()).empty());
}

TEST_F(BundleFiles, UnregisteredCamerasAreOmittedFromAColmapModel) {
  BundleFile file = read_named_file("a.out", sample_texts.at("a.out"));
  write_named_file("colmap/", file);
  EXPECT_THAT(read_named_file("colmap").names, testing::ElementsAre("1", "2"));
  change_distortion(file.bundle, Distortion::measurement);
  write_named_file("a.nvm", file);
  EXPECT_NEAR(compute_reference_cost(read_named_file("a.nvm").bundle), 0.5, 1e-12);
  change_distortion(file.bundle, Distortion::none);
  file.bundle.cameras[1].parameters[0] = -100;
  EXPECT_THAT([&] { write_named_file("colmap/", file); }, throws_input_error("image 1", "positive focal length"));
}

TEST_F(BundleFiles, MeasurementsRelativeToTheCornerAreDetected) {
  BundleFile file = make_large_file();
  file.bundle.cameras[0].parameters = {400, 640.5, 480, 0, 0};
  BundleGenerator().project_observations(file.bundle, 0.5);
  change_distortion(file.bundle, Distortion::measurement);
  file.format = BundleFormat::nvm;
  write_named_file("a.nvm", file);
  const BundleFile reread_file = read_named_file("a.nvm");
  EXPECT_THAT(reread_file.bundle.cameras[9].parameters, testing::ElementsAre(400, 640.5, 480, 0));
  EXPECT_THAT(reread_file.notes, testing::ElementsAre(testing::HasSubstr("corner")));
}

TEST_F(BundleFiles, BundlersImageListIsFoundWhereToolsWriteIt) {
  int project_index = 0;
  for (const auto& [bundle_name, list_name] : {std::pair("bundle.out", "list.txt"),
                                               {"bundle/bundle.out", "list.txt"},
                                               {"scene.bundle.out", "scene.list.txt"},
                                               {"bundle.rd.out", "list.rd.txt"},
                                               {"bundle.rd.out", "bundle.rd.out.list.txt"}}) {
    const std::string project = std::to_string(project_index++) + "/";
    write_file(directory / (project + list_name), "# names\n#1.jpg\ntake 0 b.jpg 0 660.8\nc.jpg 1 400\n");
    EXPECT_THAT(read_named_file(project + bundle_name, sample_texts.at("a.out")).names,
                testing::ElementsAre("#1.jpg", "take 0 b.jpg", "c.jpg"));
  }
  write_file(directory / "0/list.txt", "a.jpg\n");
  EXPECT_THAT(read_named_file("0/bundle.out").notes, testing::ElementsAre(testing::HasSubstr("1 names for 3 cameras")));
}

TEST_F(BundleFiles, AnImageNameRoundTripsOrIsRejected) {
  BundleFile file = read_named_file("a.nvm", sample_texts.at("a.nvm"));
  file.names[0] = "#1.jpg";
  write_named_file("a.nvm", file);
  EXPECT_EQ(read_named_file("a.nvm").names, file.names);
  change_distortion(file.bundle, Distortion::none);
  for (const char* name : {"a\nb.jpg", "a\r", " a.jpg", ""}) {
    file.names[0] = name;
    for (const BundleFormat format : {BundleFormat::nvm, BundleFormat::colmap_text})
      EXPECT_THAT([&] { check_fits(file, format); }, throws_input_error("image name", "line break"));
    write_named_file("colmap/", file);
    EXPECT_EQ(read_named_file("colmap").names[0], name);
  }
}

TEST_F(BundleFiles, AnUnknownExtensionSelectsNoFormat) {
  using enum BundleFormat;
  EXPECT_THAT([&] { choose_bundle_format(directory / "a.fbx", bal, {}); }, throws_input_error(".fbx", "colmap-text"));
  EXPECT_EQ(choose_bundle_format(directory / "a.fbx", bal, nvm), nvm);
  EXPECT_EQ(choose_bundle_format(directory / "a.OUT.gz", bal, {}), bundler);
  EXPECT_EQ(choose_bundle_format(directory / "a.gz", nvm, {}), nvm);
  EXPECT_EQ(choose_bundle_format(directory / "v1.2/", bal, {}), colmap_binary);
}

TEST_F(BundleFiles, ErrorsNameTheFileAndTheLine) {
  struct ErrorCase {
    const char *file_name, *original, *replacement, *expected_location, *expected_cause;
  };
  for (const ErrorCase& error_case :
       std::vector<ErrorCase>{{"a.bal", "0 1 0 0\n0", "2 1 0 0\n0", "a.bal:3:", "camera is 2, but there are only 2"},
                              {"a.bal", "1 0 26", "1 -1 26", "a.bal:2:", "point must be an integer"},
                              {"a.bal", "0 2 -4", "0 nan -4", "a.bal:7:", "finite"},
                              {"a.bal", "2 2 3", "2 2 3000000000000", "a.bal:1:", "can contain"},
                              {"a.bal", "0 0 -1\n", "0 0\n", "a.bal:8:", "truncated"},
                              {"a.bal", "0 0 -1\n", "0 0 -1 7\n", "a.bal:8:", "more numbers"},
                              {"a.bal", "2 2 3", "ply", "a.bal:1:", "not the start of a BAL, Bundler or NVM file"},
                              {"a.out", "3 1\n", "3 2\n", "a.out:20:", "ends after 1 of its 2 points"},
                              {"a.out", "2 1 17", "2 3 17", "a.out:20:", "camera is 3"},
                              {"a.out", "0 1 0\n", "0 2 0\n", "a.out:11:", "not a rotation"},
                              {"a.nvm", "\n2\nmy", "\n999999999\nmy", "a.nvm:3:", "can contain"},
                              {"a.nvm", "9 1 0 3", "9 1 1 3", "a.nvm:14:", "there are only 1"},
                              {"a.nvm", "9 1 0 3", "9 4000000000 0 3", "a.nvm:14:", "the line ends"},
                              {"a.nvm", "\t90", "\tinf", "a.nvm:11:", "finite"}}) {
    const std::string text =
        replace_all(sample_texts.at(error_case.file_name), error_case.original, error_case.replacement);
    EXPECT_THAT([&] { return read_named_file(error_case.file_name, text); },
                throws_input_error(error_case.expected_location, error_case.expected_cause));
  }
}

TEST_F(BundleFiles, TheFirstOfSeveralErrorsInALargeFileIsReported) {
  write_named_file("a.bal", make_large_file());
  const std::string text = replace_all(read_file(directory / "a.bal"), "\n30 ", "\n3O ");
  const auto line = std::count(text.begin(), text.begin() + static_cast<std::ptrdiff_t>(text.find("3O")), '\n') + 1;
  EXPECT_THAT([&] { return read_named_file("a.bal", text); },
              throws_input_error("a.bal:" + std::to_string(line) + ":", "'3O'"));
}

TEST_F(BundleFiles, ATruncatedCompressedFileIsRejected) {
  for (const char* name : {"a.bal.gz", "a.bal.bz2", "a.bal.xz"}) {
    write_named_file(name, make_large_file());
    resize_file(directory / name, file_size(directory / name) / 2);
    EXPECT_THAT([&] { return read_named_file(name); }, throws_input_error(name, "cannot decompress it"));
  }
}

}  // namespace
}  // namespace rayknit
