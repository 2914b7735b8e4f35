#include "support/parsers.h"

#include <fmt/ranges.h>

#include "rayknit/core/threads.h"
#include "rayknit/io/bundle_file.h"
#include "rayknit/io/calibration.h"
#include "rayknit/io/colmap_bundle.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/dataset/video_layouts.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/euroc_sensor.h"
#include "rayknit/io/image_lists.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/pose_matrices.h"
#include "rayknit/io/posed_photos.h"
#include "rayknit/io/timed_files.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/io/view_lists.h"
#include "support/parser_catalog.h"

namespace rayknit {
namespace {

void add_model_samples(SampleCatalog& catalog) {
  const SampleFiles text = {
      {"cameras.txt", "# cameras\n1 PINHOLE 64 48 50 51 32 24\n3 SIMPLE_RADIAL 64 48 50 32 24 -0.1\n"},
      {"images.txt",
       "7 1 0 0 0 0.5 0 0 1 château 1.JPG\n10.5 20.25 4 3 2 -1\n2 0 0 1 0 0 0 1 3 b.png\n\n"
       "9 1 0 0 0 0 0 0 1 sub/c.jpg\n1 2 4\n"},
      {"points3D.txt", "4 0.1 0.2 3 255 0 7 0.5 7 0 9 0\n"},
      {"rigs.txt", "5 3 CAMERA 1 CAMERA 3 1 1 0 0 0 0 2 0 IMU 1 0\n"},
      {"frames.txt", "6 5 1 0 0 0 0.5 0 0 2 CAMERA 1 7 CAMERA 3 2\n"}};
  const auto read = [](const Path& file) {
    return io::to_model(read_bundle(get_single_thread_pool(), file.parent_path()));
  };
  catalog.set_parser_name("colmap-text");
  for (const auto& [name, bytes] : text) catalog.add(name, bytes, read, text);

  const TemporaryDirectory directory;
  write_colmap_model(get_single_thread_pool(), directory / "binary",
                     read(catalog.samples.back().write_files(directory / "text")), ModelEncoding::binary);
  const SampleFiles binary = read_directory_files(directory / "binary");
  catalog.set_parser_name("colmap-binary");
  for (const auto& [name, bytes] : binary) catalog.add(name, bytes, read, binary);
}

void add_bundle_samples(SampleCatalog& catalog) {
  const auto read = [](const Path& path) { return io::to_model(read_bundle(get_single_thread_pool(), path)); };
  catalog.set_parser_name("bundle");
  catalog.add(
      "problem.bal",
      "2 2 4\n0 0 -3.5 2.25\n1 0 4 1e1\n0 1 7 8\n1 1 -9 1.5\n"
      "0.01\n0.02\n0.03\n0\n0\n-1\n500\n0\n0\n0\n0.1\n0\n1\n0\n-1\n400\n-1e-7\n1e-13\n0.5\n1\n-4\n-1\n0.25\n-5\n",
      read);
  catalog.add("bundle.out",
              "# Bundle file v0.3\n2 1\n500 0.1 0\n1 0 0\n0 1 0\n0 0 1\n0 0 0\n400 0 0\n0 1 0\n-1 0 0\n0 0 1\n1 0 0.5\n"
              "0.5 1 -4\n255 0 7\n2 0 3 1.5 2 1 0 -4 8.25\n",
              read);
  catalog.add("model.nvm",
              "NVM_V3\n\n2\na 1.jpg 500 1 0 0 0 0 0 0 0 0\nb.jpg 400 0 0 1 0 1 0 0.5 1e-8 0\n\n1\n"
              "0.5 1 4 255 0 7 2 0 3 1.5 2 1 0 -4 8.25\n\n1\nc.jpg 500 1 0 0 0 0 0 0 0 0\n0\n\n0\n# PLY files\n0\n",
              read);
}

void add_raster_samples(SampleCatalog& catalog) {
  Image<float> map(3, 2);
  std::ranges::copy(std::array{1.f, 2.5f, 0.f, 4.f, 5.f, 6.f}, map.values.begin());
  const auto encode_map = [&](auto write) {
    return capture_written_bytes([&](const Path& path) { write(path, map); });
  };
  catalog.set_parser_name("depth");
  catalog.add("depth.npy", encode_map(write_npy), read_depth_file);
  catalog.add("depth.pfm", encode_map(write_pfm), read_depth_file);
  catalog.add("depth.dmb", encode_map(write_dmb), read_depth_file);
  catalog.add("depth.bin", encode_map(write_colmap_map),
              [](const Path& path) { return std::pair(sample_colmap_map(path, 2), read_depth_file(path)); });

  const std::array<float, 9> corners = {0, 0, 1, 1, 0, 1, 0, 1, 2};
  catalog.set_parser_name("ply");
  catalog.add(
      "mesh.ply",
      "ply\nformat binary_little_endian 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
      "element face 1\nproperty list uchar int vertex_indices\nend_header\n" +
          std::string(reinterpret_cast<const char*>(corners.data()), sizeof corners) +
          std::string("\3\0\0\0\0\1\0\0\0\2\0\0\0", 13),
      [](const Path& path) {
        const PlyReader file(path);
        return ValuePrinter::print_values(file.vertices(get_single_thread_pool()),
                                          file.vertices(get_single_thread_pool(), 2), file.triangles());
      });
}

/// The parser receives the directory that is `level_count` levels above the file.
auto make_posed_photo_parser(int level_count) {
  return [level_count](Path path) {
    for (int i = 0; i < level_count; ++i) path = path.parent_path();
    return recognise_posed_photos(Folder(path))(get_single_thread_pool(), Folder(path)).photos;
  };
}

void add_table_samples(SampleCatalog& catalog) {
  const std::string matrix = "0 -1 0 0.5\n1 0 0 2\n0 0 1 -3.25\n0 0 0 1\n";
  const SampleFiles frames = {{"rgb/1.png", ""}, {"rgb/2 b.png", ""}, {"depth/1.png", ""}, {"depth/2.png", ""}};
  catalog.set_parser_name("table");
  catalog.add("calibration.txt", "50.5 51 31.5 23.5 0.1 -0.02 0 0\n", bind_threads(read_calibration));
  catalog.add("intrinsics.txt", "50.5 0 31.5\n0 51 23.5\n0 0 1\n", bind_threads(read_calibration));
  catalog.add("groundtruth.txt", "# time tx ty tz qx qy qz qw\n1.5 0.25 2 3 0 0 0 1\n1.6 1 2 3 0 0.6 0 0.8\n",
              [](const Path& path) {
                const std::vector<TimedPose> poses = read_trajectory(get_single_thread_pool(), path);
                return std::pair(poses, pose_at(poses, 1.55));
              });
  catalog.add("traj.txt", matrix + "1 0 0 0 0 1 0 0.5 0 0 1 0 0 0 0 1\n", bind_threads(read_pose_matrices));
  catalog.add("trajectory.log", "0 0 1\n" + matrix + "1 1 2\n" + matrix, bind_threads(read_pose_log));
  catalog.add(
      "rgb.txt", "# time name\n1.25 rgb/1.png\n2.5 rgb/2 b.png\n",
      [](const Path& path) { return read_timed_files(get_single_thread_pool(), path); }, frames);
  catalog.add("associations.txt", "1.25 rgb/1.png 1.26 depth/1.png\n2.5 rgb/2 b.png 2.51 depth/2.png\n",
              bind_threads(read_associations), frames);

  const std::string first_matrix = "50.5 0 31.5 0 0 51 23.5 0 0 0 1 0\n",
                    second_matrix = "50.5 0 31.5 -25.25 0 51 23.5 0 0 0 1 0\n";
  const SampleFiles kitti = {{"image_0/0.png", ""},
                             {"image_0/1.png", ""},
                             {"image_1/0.png", ""},
                             {"image_1/1.png", ""},
                             {"times.txt", "0.000000e+00\n1.037359e-01\n"},
                             {"calib.txt", "P0: " + first_matrix + "P1: " + second_matrix}};
  for (const char* name : {"times.txt", "calib.txt"}) {
    catalog.add(
        name, kitti.at(name),
        [](const Path& path) {
          const io::DatasetDirectory directory(path.parent_path());
          const io::VideoListing files = io::detect_video_layout(directory)(get_single_thread_pool(), directory, {});
          return ValuePrinter::print_values(files.frames, files.calibration, files.second_calibration,
                                            files.second_from_first);
        },
        kitti);
  }

  const SampleFiles photos = {{"images/a.jpg", ""}};
  catalog.add("cams/a_cam.txt", "extrinsic\n" + matrix + "\nintrinsic\n50.5 0 31.5\n0 51 23.5\n0 0 1\n\n425 2.5\n",
              make_posed_photo_parser(2), photos);
  catalog.add("a.jpg.P", "CONTOUR\n50.5 0 31.5 -25.25\n0 51 23.5 0\n0 0 1 0.5\n", make_posed_photo_parser(1), photos);
  catalog.add(
      "temple_par.txt",
      "2\na.png 50.5 0 31.5 0 51 23.5 0 0 1 1 0 0 0 1 0 0 0 1 0.5 0 2\nb.png 50.5 0 31.5 0 51 23.5 0 0 1 0 1 0 -1 "
      "0 0 0 0 1 1 0 2\n",
      make_posed_photo_parser(1));
}

void add_list_samples(SampleCatalog& catalog) {
  static const std::vector<std::string> names = {"a.jpg", "château 1.JPG", "sub/c, d.png"};
  const auto bind_image_names = [](auto read) {
    return [read](const Path& path) { return read(get_single_thread_pool(), path, names); };
  };
  const auto make_prior_parser = [](bool is_gps) {
    return [is_gps](const Path& path) {
      std::vector<std::string> warnings;
      return read_priors(get_single_thread_pool(), path, names, is_gps, warnings);
    };
  };
  catalog.set_parser_name("list");
  catalog.add("fixed.txt", "a.jpg\nchâteau 1.JPG\n", bind_image_names(read_image_list));
  catalog.add("groups.txt", "a.jpg left\nchâteau 1.JPG right\n", bind_image_names(read_groups));
  catalog.add("priors.txt", "a.jpg 1.5 2 3 0.1\nchâteau 1.JPG 4 5.25 6 0.2\n", make_prior_parser(false));
  catalog.add("gps.txt", "a.jpg 48.77 2.29 101.5\nchâteau 1.JPG 48.78 2.3 99\n", make_prior_parser(true));
  catalog.add("points.txt", "0\n2\n", [](const Path& path) {
    BundleFile file;
    file.bundle.points.resize(3);
    return read_point_list(get_single_thread_pool(), path, file);
  });
  catalog.add("patch-match.cfg", "a.jpg\n__auto__, 20\nchâteau 1.JPG\na.jpg, sub/c, d.png\nsub/c, d.png\n__all__\n",
              bind_image_names(read_source_rules));
}

/// Third-party libraries parse these formats, and rayknit interprets the result.
void add_document_samples(SampleCatalog& catalog) {
  catalog.set_parser_name("document");
  catalog.add("transforms.json", R"({"w": 64, "h": 48, "fl_x": 50.5, "k1": 0.1, "camera_model": "OPENCV", "frames": [
  {"file_path": "a.jpg", "mask_path": "m.png", "cx": 30, "transform_matrix": [[0, -1, 0, 0.5], [1, 0, 0, 2], [0, 0, 1, 3], [0, 0, 0, 1]]}]})",
              make_posed_photo_parser(1));
  catalog.add("camera.json",
              R"({"width": 64, "height": 48, "intrinsic_matrix": [50.5, 0, 0, 0, 51, 0, 31.5, 23.5, 1]})",
              bind_threads(read_calibration));
  catalog.add("cam_params.json",
              R"({"camera": {"w": 64, "h": 48, "fx": 50.5, "fy": 51, "cx": 31.5, "cy": 23.5, "scale": 6553.5}})",
              bind_threads(read_calibration));
  catalog.add(
      "sensor.yaml",
      "%YAML:1.0\nT_BS:\n  data: [0, -1, 0, 0.5, 1, 0, 0, 2, 0, 0, 1, 3, 0, 0, 0, 1]\nresolution: [64, 48]\n"
      "intrinsics: [50.5, 51, 31.5, 23.5]\ndistortion_model: radial-tangential\ndistortion_coefficients: [0.1, 0, "
      "0, 0]\n",
      [](const Path& path) {
        const EurocSensor sensor = read_euroc_sensor(path);
        return std::pair(sensor.calibration, sensor.body_from_camera);
      });
  const auto read_small_photo = [](const Path& path) {
    const PhotoHeader header = read_photo_header(path);
    return max(header.width, header.height) > 256 ? Photo() : upright(read_photo(path), header.orientation);
  };
  catalog.add("photo.jpg", encode_jpeg(Photo(3, 2)), read_small_photo);
  catalog.add("photo.png", encode_png(Photo(3, 2)), read_small_photo);
  catalog.add("photo.webp", encode_webp(Photo(3, 2)), read_small_photo);
  catalog.add("photo.tif", encode_tiff(Photo(3, 2)), read_small_photo);
  catalog.add("depth.png", capture_written_bytes([](const Path& path) { write_depth_image(path, {3, 2}); }),
              read_depth_file);
}

}  // namespace

Path ParserSample::write_files(const Path& directory) const {
  for (const auto& [path, bytes] : files) write_file(directory / path, bytes);
  return directory / file_name;
}

std::vector<ParserSample> make_parser_samples() {
  SampleCatalog catalog;
  for (const auto add_samples : {add_model_samples, add_bundle_samples, add_raster_samples, add_table_samples,
                                 add_list_samples, add_document_samples, add_capture_samples, add_project_samples})
    add_samples(catalog);
  return catalog.samples;
}

}  // namespace rayknit
