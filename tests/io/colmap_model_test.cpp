#include "rayknit/io/colmap_model.h"

#include "support/cameras.h"
#include "support/devices.h"
#include "support/file_size_limit.h"
#include "support/files.h"

namespace rayknit {
namespace {

class ColmapModel : public testing::Test {
 protected:
  ColmapModel() {
    write_file(directory / "cameras.txt",
               "# cameras\n1 PINHOLE 64 48 50 51 32 24\n3 SIMPLE_RADIAL 64 48 50 32 24 -0.1\n");
    write_file(directory / "images.txt",
               "7 1 0 0 0 0.5 0 0 1 château 1.JPG\n10.5 20.25 4 3 2 -1\n"
               "2 0 0 2 0 0 0 1 3 no keypoints.png\n\n"
               "9 1 0 0 0 0 0 0 1 sub/c.jpg\n1 2 4\n");
    write_file(directory / "points3D.txt", "4 0.1 0.2 3 255 0 7 0.5 7 0 9 0\n");
  }

  void add_rig() const {
    write_file(directory / "rigs.txt", "5 3 CAMERA 1 CAMERA 3 1 1 0 0 0 0 2 0 IMU 1 0\n");
    write_file(directory / "frames.txt", "6 5 1 0 0 0 0.5 0 0 2 CAMERA 1 7 CAMERA 3 2\n");
  }

  [[nodiscard]] auto make_read_call() const {
    return [this] { read_colmap_model(get_host_threads(), directory.path()); };
  }

  /// Returns the model's binary files, which are equal if and only if the models are.
  static std::map<std::string, std::string> encode_model(const Model& model) {
    const TemporaryDirectory output_directory;
    write_colmap_model(get_host_threads(), output_directory.path(), model, ModelEncoding::binary);
    return read_directory_files(output_directory.path());
  }

  TemporaryDirectory directory;
};

TEST_F(ColmapModel, ReadsEveryField) {
  const Model model = read_colmap_model(get_host_threads(), directory.path());
  EXPECT_EQ(model.cameras.at(3).model, CameraModel::simple_radial);
  EXPECT_THAT(model.cameras.at(3).parameters, testing::ElementsAre(50, 32, 24, -0.1));
  ASSERT_EQ(model.images.size(), 3);
  EXPECT_EQ(model.images[0].name, "château 1.JPG");
  EXPECT_EQ(model.images[0].camera_from_world.translation.x, 0.5);
  EXPECT_EQ(model.images[0].keypoints.at(0).pixel.y, 20.25);
  EXPECT_EQ(model.images[0].keypoints.at(1).point_id, no_point);
  EXPECT_EQ(model.images[1].camera_from_world.rotation.axis.y, 1);
  EXPECT_TRUE(model.images[1].keypoints.empty());
  EXPECT_THAT(model.points.at(0).colour, testing::ElementsAre(255, 0, 7));
  EXPECT_EQ(model.points[0].track.at(1).image_id, 9);
}

TEST_F(ColmapModel, RigsDetermineTheImagePoses) {
  add_rig();
  const Model model = read_colmap_model(get_host_threads(), directory.path());
  EXPECT_EQ(norm(model.images[1].camera_from_world.translation - Vec3d{0.5, 2, 0}), 0);
  EXPECT_FALSE(model.rigs.at(0).mounts.at(2).sensor_from_rig);
}

TEST_F(ColmapModel, RoundTripsInBothEncodings) {
  add_rig();
  Model model = read_colmap_model(get_host_threads(), directory.path());
  for (const Camera& camera : make_sample_cameras()) model.cameras[100 + model.cameras.size()] = camera;
  model.points[0].position.x = 1e7 / 3;
  for (const ModelEncoding encoding : {ModelEncoding::binary, ModelEncoding::text}) {
    write_colmap_model(get_host_threads(), directory.path(), model, encoding);
    EXPECT_EQ(find_colmap_model(directory.path()), encoding);
    EXPECT_EQ(encode_model(read_colmap_model(get_host_threads(), directory.path())), encode_model(model));
  }
}

TEST_F(ColmapModel, AFailedWriteLeavesThePreviousModelUnchanged) {
  Model model = read_colmap_model(get_host_threads(), directory.path());
  add_rig();
  const auto files_before = read_directory_files(directory.path());
  // Only the last file, that of the points, exceeds the limit.
  model.points.resize(1000, model.points[0]);
  for (const ModelEncoding encoding : {ModelEncoding::text, ModelEncoding::binary}) {
    const ScopedFileSizeLimit limit(4096);
    EXPECT_THAT([&] { write_colmap_model(get_host_threads(), directory.path(), model, encoding); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("points3D")));
  }
  EXPECT_EQ(read_directory_files(directory.path()), files_before);

  create_directory(directory / "points3D.bin");
  EXPECT_THAT([&] { write_colmap_model(get_host_threads(), directory.path(), model, ModelEncoding::binary); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("points3D.bin: cannot write it")));
  EXPECT_EQ(read_directory_files(directory.path()), files_before);
}

TEST_F(ColmapModel, ALineBreakInAnImageNameIsRejectedForText) {
  Model model = read_colmap_model(get_host_threads(), directory.path());
  model.images[0].name = "a\nb.jpg";
  EXPECT_THAT([&] { write_colmap_model(get_host_threads(), directory / "out", model, ModelEncoding::text); },
              throws_input_error(R"("a\nb.jpg")"));
  EXPECT_FALSE(exists(directory / "out"));
}

TEST_F(ColmapModel, WritingRemovesTheOtherFilesOfThePreviousModel) {
  const Model model = read_colmap_model(get_host_threads(), directory.path());
  add_rig();
  write_colmap_model(get_host_threads(), directory.path(), model, ModelEncoding::binary);
  EXPECT_EQ(read_directory_files(directory.path()), encode_model(model));
}

TEST_F(ColmapModel, LineEndingsSpacesAndLetterCaseAreIgnored) {
  const auto expected = encode_model(read_colmap_model(get_host_threads(), directory.path()));
  const auto original_files = read_directory_files(directory.path());
  for (const char* line_end : {"\r\n", "\r", "\n\n", " \t\n", "\n  "}) {
    for (const auto& [name, text] : original_files)
      write_file(directory / name, "\xEF\xBB\xBF" + replace_all(text, "\n", line_end));
    replace_in_file(directory / "cameras.txt", " PINHOLE ", "\tPinhole  ");
    EXPECT_EQ(encode_model(read_colmap_model(get_host_threads(), directory.path())), expected);
  }
}

TEST_F(ColmapModel, ErrorsNameTheFileAndTheLine) {
  struct ErrorCase {
    const char *file_name, *original, *replacement, *expected_location, *expected_cause;
  };
  add_rig();
  for (const ErrorCase& error_case : std::vector<ErrorCase>{
           {"cameras.txt", "PINHOLE", "PINHOL", "cameras.txt:2:", "not one of COLMAP's camera models"},
           {"cameras.txt", " -0.1", "", "cameras.txt:3:", "parameter 4 of SIMPLE_RADIAL's 4"},
           {"cameras.txt", "-0.1", "-0,1", "cameras.txt:3:", "'-0,1'"},
           {"cameras.txt", "-0.1", "-0.1 0", "cameras.txt:3:", "unexpected text '0'"},
           {"cameras.txt", "50 51", "0 51", "cameras.txt:2:", "focal length"},
           {"cameras.txt", "3 SIMPLE", "1 SIMPLE", "cameras.txt:3:", "listed twice"},
           {"images.txt", "0 0 1 ch", "0 0 8 ch", "images.txt:1:", "camera 8 is not in cameras.txt"},
           {"images.txt", "7 1 0", "7 0 0", "images.txt:1:", "quaternion"},
           {"images.txt", "0.5 0 0", "nan 0 0", "images.txt:1:", "finite"},
           {"images.txt", "1 2 4", "1 2 5", "points3D.txt:", "point 5"},
           {"points3D.txt", "9 0", "8 0", "points3D.txt:1:", "image 8 is not in images.txt"},
           {"points3D.txt", "9 0", "9 1", "points3D.txt:1:", "keypoint 1 of image 9"},
           {"frames.txt", "\n", "\n6 5 1 0 0 0 0 0 0 0\n", "frames.txt:2:", "frame 6 is listed twice"},
           {"frames.txt", "6 5", "6 4", "frames.txt:1:", "rig 4 is not in rigs.txt"}}) {
    const std::string original_text = read_file(directory / error_case.file_name);
    replace_in_file(directory / error_case.file_name, error_case.original, error_case.replacement);
    EXPECT_THAT(make_read_call(), throws_input_error(error_case.expected_location, error_case.expected_cause));
    write_file(directory / error_case.file_name, original_text);
  }
}

TEST_F(ColmapModel, EveryTruncationOfABinaryFileIsRejected) {
  add_rig();
  write_colmap_model(get_host_threads(), directory.path(), read_colmap_model(get_host_threads(), directory.path()),
                     ModelEncoding::binary);
  for (const auto& [name, bytes] : read_directory_files(directory.path())) {
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      write_file(directory / name, bytes.substr(0, size));
      ASSERT_THAT(make_read_call(), throws_input_error(name, "truncated"));
    }
    write_file(directory / name, bytes);
  }
}

TEST_F(ColmapModel, ACorruptCountAllocatesNothing) {
  write_colmap_model(get_host_threads(), directory.path(), read_colmap_model(get_host_threads(), directory.path()),
                     ModelEncoding::binary);
  write_file(directory / "points3D.bin", read_file(directory / "points3D.bin").replace(0, 8, 8, '\x7f'));
  EXPECT_THAT(make_read_call(), throws_input_error("points3D.bin", "truncated"));
}

TEST_F(ColmapModel, FilesWrittenByColmapRoundTrip) {
  SKIP_WITHOUT_TEST_DATA();
  const Path model_directory = get_test_data_path("models/sceaux-bin");
  const Model model = read_colmap_model(get_host_threads(), model_directory);
  EXPECT_EQ(model.images.size(), 11);
  EXPECT_EQ(model.points.size(), 7862);
  const auto files = encode_model(model);
  EXPECT_TRUE(files.at("cameras.bin") == read_file(model_directory / "cameras.bin"));
  EXPECT_TRUE(files.at("points3D.bin") == read_file(model_directory / "points3D.bin"));
  // The quaternions may be renormalized, so only the size is compared.
  EXPECT_EQ(files.at("images.bin").size(), file_size(model_directory / "images.bin"));
}

}  // namespace
}  // namespace rayknit
