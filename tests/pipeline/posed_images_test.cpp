// Stereo on inputs other than a complete COLMAP images.

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numbers>
#include <set>

#include "rayknit/core/noise.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/reconstruct.h"
#include "rayknit/stereo/fuse.h"
#include "support/files.h"
#include "support/scenes.h"
#include "support/synthetic_video.h"

namespace rayknit {
namespace {

Model remove_sparse_points(Model model) {
  model.points.clear();
  for (PosedImage& image : model.images) image.keypoints.clear();
  return model;
}

class PosedImageInput : public DeviceTest {
 protected:
  [[nodiscard]] double compute_accuracy(const Model& model, const ReconstructOptions& options = {}) const {
    return score_maps(stereo(get_context(), model, scene.photos, options).result.maps.download(false), scene.truth)
        .within_1_percent;
  }

  [[nodiscard]] Image<float> read_depth_map(const Path& output, int view) const {
    return read_colmap_map(
        directory / output / "stereo/depth_maps" / (scene.model.images[view].name + ".geometric.bin"), 1);
  }

  struct RoomCloud {
    /// The fraction of the points within 3 cm of the room's surface.
    double inlier_fraction = 0;
    std::vector<Vec3d> points;
  };
  /// Renders the room from cameras at `centers` that look along z, and returns the fused cloud.
  [[nodiscard]] RoomCloud reconstruct_room(const Camera& camera, const std::vector<Vec3d>& centers,
                                           auto compute_ray) const {
    Model model{{{1, camera}}, {}, {}, {}, {}};
    std::vector<Photo> photos;
    for (const Vec3d& centre : centers) {
      model.images.push_back(
          {static_cast<std::uint32_t>(photos.size() + 1), 1, fmt::format("{}.png", photos.size()), {{}, -centre}, {}});
      GreyImage intensity(camera.width, camera.height);
      for (int y = 0; y < intensity.height; ++y) {
        for (int x = 0; x < intensity.width; ++x)
          intensity.at(x, y) = render_room_intensity(centre, normalized(compute_ray(Vec2d{x + 0.5, y + 0.5})));
      }
      photos.push_back(convert_to_photo(intensity));
    }
    RoomCloud result;
    for (const CloudPart& part : fuse(stereo(get_context(), model, photos).result.maps).parts) {
      for (const CloudPoint& point : part.points) result.points.push_back(part.origin + cast<double>(point.position));
    }
    for (const Vec3d& point : result.points)
      result.inlier_fraction += abs(Room{}.compute_distance(point)) < 0.03 ? 1. / result.points.size() : 0;
    return result;
  }

  SyntheticScene scene = render_small_scene(4, 160, 120);
  TemporaryDirectory directory;
};
RUN_ON(PosedImageInput, get_backend_devices());

TEST_P(PosedImageInput, PosesWithoutPointsScoreAlikeAtAnyOriginAndScale) {
  const double reference_accuracy = compute_accuracy(scene.model);
  EXPECT_NEAR(compute_accuracy(remove_sparse_points(scene.model)), reference_accuracy, 0.02);
  EXPECT_NEAR(compute_accuracy(remove_sparse_points(scale_and_translate_model(scene.model, 1, {2.5e6, 1.4e6, 5.7e6}))),
              reference_accuracy, 0.02);
  for (DepthMap& truth : scene.truth) std::ranges::for_each(truth.depth.values, [](float& z) { z *= 1e-3f; });
  EXPECT_NEAR(compute_accuracy(remove_sparse_points(scale_and_translate_model(scene.model, 1e-3, {0, 0, 0}))),
              reference_accuracy, 0.02);
}

TEST_P(PosedImageInput, PosesInAnotherConventionAreDiagnosed) {
  Model inverted = scene.model, flipped = scene.model;
  for (PosedImage& image : inverted.images) image.camera_from_world = image.camera_from_world.inverse();
  for (PosedImage& image : flipped.images) image.camera_from_world = Pose{{0, {1, 0, 0}}} * image.camera_from_world;
  for (const bool has_points : {true, false}) {
    EXPECT_THAT([&] { return compute_accuracy(has_points ? inverted : remove_sparse_points(inverted)); },
                throws_input_error("poses are inverted;"));
    EXPECT_THAT([&] { return compute_accuracy(has_points ? flipped : remove_sparse_points(flipped)); },
                throws_input_error("y and z axes are reversed"));
  }
}

TEST_P(PosedImageInput, ARectifiedPairForwardMotionAndNearDuplicatesGiveClouds) {
  const auto compute_ray = [](Vec2d pixel) { return synthetic_video_camera.paraxial().ray(pixel); };
  for (const std::vector<Vec3d>& centers :
       std::vector<std::vector<Vec3d>>{{{0, 0, -0.3}, {0.25, 0, -0.3}},
                                       {{0, 0, -0.9}, {0, 0, -0.6}, {0, 0, -0.3}},
                                       {{0, 0, -0.3}, {1e-3, 0, -0.3}, {0.3, 0, -0.3}, {0.3, 1e-3, -0.3}}}) {
    const RoomCloud cloud = reconstruct_room(synthetic_video_camera, centers, compute_ray);
    EXPECT_GT(cloud.points.size(), 15'000) << centers.size();
    EXPECT_GT(cloud.inlier_fraction, 0.85) << centers.size();
  }
}

TEST_P(PosedImageInput, FisheyeAndEquirectangularImagesGivePointsFarOffAxis) {
  const std::vector<Vec3d> centers = {{0, 0, 0}, {0.25, -0.1, 0.1}, {-0.1, -0.25, -0.2}};
  const auto count_off_axis_points = [](const RoomCloud& cloud, double max_cosine) {
    return std::ranges::count_if(cloud.points, [&](Vec3d point) { return point.z < max_cosine * norm(point); });
  };
  // The field of view is 190 degrees.
  const RoomCloud fisheye =
      reconstruct_room({CameraModel::fisheye, 332, 332, {100, 100, 166, 166}}, centers, [](Vec2d pixel) {
        const Vec3d radial_offset{(pixel.x - 166) / 100, (pixel.y - 166) / 100, 0};
        return std::sin(norm(radial_offset)) * normalized(radial_offset) + Vec3d{0, 0, std::cos(norm(radial_offset))};
      });
  EXPECT_GT(fisheye.inlier_fraction, 0.85);
  EXPECT_GT(count_off_axis_points(fisheye, 0.17), 2000);
  const RoomCloud sphere =
      reconstruct_room({CameraModel::equirectangular, 600, 300, {600, 300}}, centers, [](Vec2d pixel) {
        const double longitude = (pixel.x / 300 - 1) * std::numbers::pi,
                     latitude = (pixel.y / 300 - 0.5) * std::numbers::pi;
        return Vec3d{std::cos(latitude) * std::sin(longitude), std::sin(latitude),
                     std::cos(latitude) * std::cos(longitude)};
      });
  EXPECT_GT(sphere.inlier_fraction, 0.85);
  // These points are behind the cameras, at the seam of the equirectangular image.
  EXPECT_GT(count_off_axis_points(sphere, -0.99), 200);
}

TEST_P(PosedImageInput, MaskedPixelsHaveNoDepthAndNoEffect) {
  scene = render_scene(get_host_threads(),
                       {std::vector(4, Camera{CameraModel::simple_radial, 160, 120, {150, 80, 60, -0.1}})});
  const auto is_masked = [](int x, int y) { return x >= 50 && x < 100 && y >= 40 && y < 80; };
  Photo mask(80, 60);
  for (int i = 0; i < 80 * 60; ++i) mask.values[i] = is_masked(i % 80 * 2, i / 80 * 2) ? rgba(0, 0, 0) : rgba(1, 1, 1);
  for (PosedImage& image : scene.model.images) image.name = Path(image.name).replace_extension(".png");
  for (const char* name : {"masks/view00.png.png", "masks/VIEW01.PNG", "images/view02.mask.png", "masks/camera4.png"}) {
    write_photo(directory / "masked" / name, mask);
  }
  const auto run_reconstruction = [&](const Context& run_context, const char* output) {
    write_colmap_model(get_host_threads(), directory / "masked/sparse", scene.model, ModelEncoding::text);
    for (int i = 0; i < 4; ++i) write_photo(directory / "masked/images" / scene.model.images[i].name, scene.photos[i]);
    EXPECT_THAT(reconstruct(run_context, directory / "masked", directory / output).warnings, testing::IsEmpty());
    return read_file(directory / output / "fused.ply") + read_file(directory / output / "mesh.ply");
  };
  const std::string reference_bytes = run_reconstruction(get_context(), "reference");
  for (int view = 0; view < 4; ++view) {
    const Image<float> map = read_depth_map("reference", view);
    EXPECT_EQ(map.at(map.width / 2, map.height / 2), 0);
    EXPECT_GT(std::ranges::count_if(map.values, std::identity()), 0.35 * map.pixels());
    for (int i = 0; i < 160 * 120; ++i) {
      if (is_masked(i % 160, i / 160))
        scene.photos[view].values[i] = rgba(0, 0, 0) | static_cast<Rgba>(1e6 * (1 + sample_white_noise(view, i)));
    }
  }
  EXPECT_TRUE(run_reconstruction(get_context(), "noisy") == reference_bytes);
  EXPECT_THAT(
      [&] {
        reconstruct(get_context(), directory / "masked", directory / "out", {.depth = directory / "masked/sparse"});
      },
      throws_input_error("no depth for any image"));
}

TEST_P(PosedImageInput, AlphaIsAMask) {
  for (int i = 0; i < 160 * 30; ++i) scene.photos[1].values[160 * 60 + i] &= 0xffffff;
  const std::vector<DepthMap> maps = stereo(get_context(), scene.model, scene.photos).result.maps.download(false);
  for (int y = 0; y < 120; ++y) EXPECT_EQ(maps[1].depth.at(77, y) == 0, y >= 60 && y < 90) << y;
}

TEST_P(PosedImageInput, DepthPriorsOfUnknownScaleAndOffsetAreFusedOrUsedAsSeeds) {
  write_project(get_host_threads(), directory / "in", scene);
  const SyntheticScene coarse = render_small_scene(4, 80, 60);
  for (int view = 0; view < 4; ++view) {
    Image<float> prior = coarse.truth[view].depth;
    for (float& z : prior.values) z = z == 0 ? 0 : view == 0 ? 1000 * z : view == 1 ? 3 * z + 20 : 7 / z + 2;
    Image<std::uint16_t> millimetres(80, 60);
    std::ranges::copy(prior.values, millimetres.values.begin());
    if (view == 0) {
      write_depth_image(directory / "depth/view00.png", millimetres);
    } else {
      write_dmb(directory / fmt::format("depth/view0{}/disp.dmb", view), prior);
    }
  }
  const Report report = reconstruct(get_context(), directory / "in", directory / "fused",
                                    {.depth = directory / "depth", .depth_use = DepthUse::fuse});
  EXPECT_GT(report.fuse.value().points, 2000);
  for (int view = 0; view < 4; ++view) {
    const Image<float> map = read_depth_map("fused", view);
    EXPECT_GT(synthetic::score_depth({&map, 1}, {&coarse.truth[view], 1}).within_1_percent, 0.85) << view;
  }

  // The photos become pure noise, so that only the priors determine the depth.
  for (std::size_t view = 0; view < 4; ++view) {
    for (int i = 0; Rgba& pixel : scene.photos[view].values) {
      const auto intensity = static_cast<unsigned>(90 + 2 * sample_white_noise(view, i++));
      pixel = rgba(intensity, intensity, intensity);
    }
  }
  write_project(get_host_threads(), directory / "in", scene);
  stereo(get_context(), directory / "in", directory / "out", {.depth = directory / "depth"});
  const Image<float> map = read_depth_map("out", 1);
  const DepthScore seeded = synthetic::score_depth({&map, 1}, {&scene.truth[1], 1});
  EXPECT_GT(seeded.within_1_percent, 0.8);
  EXPECT_GT(seeded.within_1_percent / seeded.estimated, 0.97);
}

TEST_P(PosedImageInput, EachGipumaModeReconstructsTheScene) {
  const double default_accuracy = compute_accuracy(scene.model);
  std::set<double> accuracies = {default_accuracy};
  for (const MatchOptions& matching : std::vector<MatchOptions>{{Cost::gradient, Combine::best_n, 2},
                                                                {Cost::colour_gradient, Combine::good, 1, 9},
                                                                {Cost::census, Combine::all, 1, 9},
                                                                {.window_size = 7},
                                                                {.iterations = 1}}) {
    const double actual = compute_accuracy(scene.model, {.matching = matching});
    EXPECT_GT(actual, 0.65 * default_accuracy) << accuracies.size();
    EXPECT_TRUE(accuracies.insert(actual).second);
  }
  EXPECT_THAT([&] { return compute_accuracy(scene.model, {.matching = {.window_size = 8}}); },
              throws_input_error("window_size", "odd"));
  EXPECT_THAT([&] { return compute_accuracy(scene.model, {.views = {100, 120}}); },
              throws_input_error("100 to 120 degrees"));
}

TEST_P(PosedImageInput, TheDepthRangeAndTheTextureCheckLimitTheMaps) {
  const float center_depth = scene.truth[0].depth.at(80, 60);
  const auto run_stereo = [&](const ReconstructOptions& options) {
    return stereo(get_context(), scene.model, scene.photos, options).result;
  };
  for (const DepthMap& map :
       run_stereo({.views = {.depth_min = 0.8 * center_depth, .depth_max = 1.2 * center_depth}}).maps.download(false)) {
    EXPECT_GT(std::ranges::min(map.depth.values), 0.799 * center_depth);
    EXPECT_LT(std::ranges::max(map.depth.values), 1.201 * center_depth);
  }
  for (Photo& photo : scene.photos) std::ranges::for_each(photo.values, [](Rgba& pixel) { pixel &= 0xffc0c0c0; });
  EXPECT_LT(run_stereo({.matching = {.texture_check = true}}).counts.supported, 0.98 * run_stereo({}).counts.supported);
}

TEST(PosedLayouts, AllGiveTheSameCameras) {
  const TemporaryDirectory directory;
  const Pinhole camera{64, 48, 70, 72, 33, 23};
  const Mat3d k{{70, 0, 0}, {0, 72, 0}, {32.5, 22.5, 1}};
  const auto make_pose = [](int i) { return Pose{Rotation::from_vector({0.3, -0.5, 0.2 * i}), {1, 2. + i, 3}}; };
  const auto format_rows = [](const Mat3d& m, std::optional<Vec3d> t, const char* end) {
    std::string text;
    for (double Vec3d::* row : {&Vec3d::x, &Vec3d::y, &Vec3d::z})
      text += fmt::format("{} {} {} {}{}", m.x.*row, m.y.*row, m.z.*row, t ? fmt::format("{}", *t.*row) : "", end);
    return text;
  };
  std::string parameters = "2\r\n", kitti;
  nlohmann::json transforms = {{"fl_x", 70}, {"fl_y", 72}, {"cx", 33}, {"cy", 23}};
  for (int i = 0; i < 2; ++i) {
    const auto [rotation, t] = make_pose(i);
    const Mat3d r = rotation.matrix();
    for (const char* subdirectory : {"nerf/images", "mvsnet/images", "gipuma", "pmvs/visualize", "middlebury", "kitti"})
      write_photo(directory / subdirectory / fmt::format("{}.png", i), {64, 48});
    write_file(directory / fmt::format("mvsnet/cams/{}_cam.txt", i),
               fmt::format("extrinsic\n{}0 0 0 1\n\nintrinsic\n{}\n2 0.1\n", format_rows(r, t, "\n"),
                           format_rows(k, {}, "\n")));
    write_file(directory / fmt::format("gipuma/{}.png.P", i), format_rows(-2. * (k * r), -2. * (k * t), "\r\n"));
    write_file(directory / fmt::format("pmvs/txt/{}.txt", i), "CONTOUR\n" + format_rows(k * r, k * t, "\n"));
    parameters +=
        fmt::format("{}.png {} {} {} {} {}\r\n", i, format_rows(k, {}, " "), format_rows(r, {}, " "), t.x, t.y, t.z);
    kitti += fmt::format("P{}: {}\n", i, format_rows(k * r, k * t, " "));
    const Vec3d c = make_pose(i).centre();
    transforms["frames"].push_back(
        {{"file_path", fmt::format("./images/{}", i)},
         {"transform_matrix",
          {{r.x.x, -r.x.y, -r.x.z, c.x}, {r.y.x, -r.y.y, -r.y.z, c.y}, {r.z.x, -r.z.y, -r.z.z, c.z}, {0, 0, 0, 1}}}});
  }
  write_file(directory / "middlebury/temple_par.txt", parameters);
  write_file(directory / "kitti/calib.txt", kitti);
  write_file(directory / "nerf/transforms.json", transforms.dump());
  for (const char* layout : {"nerf", "nerf/transforms.json", "mvsnet", "gipuma", "pmvs", "middlebury", "kitti"}) {
    const pipeline::PosedImages images = pipeline::open_posed_images(get_host_threads(), directory / layout);
    ASSERT_EQ(images.model.images.size(), 2) << layout;
    EXPECT_EQ(images.read_photo(1).width, 64);
    const Vec3d point = make_pose(1).inverse() * Vec3d{0.3, -0.2, 2};
    const Vec2d actual = images.get_camera(1).project(images.model.images[1].camera_from_world * point).value(),
                expected = camera.project({0.3, -0.2, 2});
    EXPECT_LT(std::hypot(actual.x - expected.x, actual.y - expected.y), 1e-9) << layout;
  }
  remove(directory / "mvsnet/cams/1_cam.txt");
  EXPECT_THAT([&] { pipeline::open_posed_images(get_host_threads(), directory / "mvsnet"); },
              throws_input_error("1.png", "1_cam.txt"));
}

TEST(DepthFiles, EachFormatIsReadInRowMajorOrder) {
  const TemporaryDirectory directory;
  const auto read_values = [&](const std::string& bytes) {
    write_file(directory / "depth", bytes);
    const Image<float> image = read_depth_file(directory / "depth");
    EXPECT_EQ(image.width, 2);
    return std::vector<float>(image.values.begin(), image.values.end());
  };
  const auto to_bytes = [](const auto& values) {
    return std::string(reinterpret_cast<const char*>(&values), sizeof values);
  };
  const auto make_npy_header = [](const char* type, const char* fortran_order) {
    return std::string("\x93NUMPY\1\0F\0", 10) +
           fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': (2, 2), }}  \n", type, fortran_order);
  };
  const std::vector<float> expected = {1, 2, 3, 4};
  EXPECT_EQ(read_values("Pf\n2 2\n-1.0\n" + to_bytes(std::array<float, 4>{3, 4, 1, 2})), expected);
  EXPECT_EQ(read_values(make_npy_header("<f8", "True") + to_bytes(std::array<double, 4>{1, 3, 2, 4})), expected);
  EXPECT_EQ(
      read_values(make_npy_header(">f2", "False") + to_bytes(std::array<std::uint16_t, 4>{0x3c, 0x40, 0x42, 0x44})),
      expected);
  EXPECT_EQ(read_values(to_bytes(std::array{1, 2, 2, 1}) + to_bytes(std::array<float, 4>{1, 2, 3, 4})), expected);
  EXPECT_THAT([&] { read_values(make_npy_header("<f4", "False")); }, throws_input_error("bytes", "export it again"));
}

}  // namespace
}  // namespace rayknit
