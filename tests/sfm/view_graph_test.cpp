#include <gmock/gmock.h>

#include <algorithm>

#include "rayknit/sfm/build_view_graph.h"
#include "support/devices.h"
#include "support/files.h"
#include "support/two_views.h"

namespace rayknit::mapping {
namespace {

/// Images whose keypoints have labels. Keypoints with equal labels match.
struct LabeledImages {
  static constexpr int width = 1000, height = 800;
  std::vector<ImageFeatures> features;
  std::vector<std::vector<int>> labels;
  ViewGraph graph;

  explicit LabeledImages(int image_count, IntrinsicsSource source = IntrinsicsSource::unknown,
                         const Camera& camera = Camera::from({width, height, 900, 900, 500, 400}))
      : features(image_count, {width, height, 1, {}, {}}), labels(image_count), graph{{{camera, source}}, {}} {
    for (int i = 0; i < image_count; ++i) graph.images.push_back({std::to_string(i)});
  }

  void add_pixel(int image, int label, Vec2d pixel, float orientation = 0) {
    const auto add_noise = [&](double value, int axis) {
      return static_cast<float>(value + 0.4 * sample_white_noise(image, label, axis));
    };
    features[image].keypoints.push_back({add_noise(pixel.x, 0), add_noise(pixel.y, 1), 2, orientation});
    labels[image].push_back(label);
  }

  void add_point(int image, int label, Vec3d point) {
    add_pixel(image, label, graph.cameras[0].camera.project(point).value());
  }

  /// Adds keypoints that have the same random positions in all `images`.
  void add_overlay(std::initializer_list<int> images, int first_label, int count) {
    for (const int image : images) {
      for (int label = first_label; label < first_label + count; ++label)
        add_pixel(image, label,
                  {500 + 490 * sample_white_noise(99, label, 0), 400 + 390 * sample_white_noise(99, label, 1)});
    }
  }

  void add_scene(int first, int second, const TwoViewScene& scene) {
    for (int i = 0; i < std::ssize(scene.points); ++i) {
      add_point(first, i, scene.first[i]);
      add_point(second, i, scene.second[i]);
    }
  }

  [[nodiscard]] std::vector<PairMatches> match_labels() const {
    std::vector<PairMatches> pairs;
    for (int second = 0; second < std::ssize(labels); ++second) {
      for (int first = 0; first < second; ++first) {
        PairMatches& pair = pairs.emplace_back(ImagePair{first, second}, std::vector<FeatureMatch>());
        for (int i = 0; i < std::ssize(labels[first]); ++i) {
          const auto match = std::ranges::find(labels[second], labels[first][i]);
          if (match != labels[second].end())
            pair.matches.push_back({i, static_cast<int>(match - labels[second].begin())});
        }
      }
    }
    return pairs;
  }

  ViewGraphSummary verify(const Context& context) {
    return verify_view_graph(context, features, match_labels(), graph);
  }
};

class ViewGraphTest : public DeviceTest {};

TEST_P(ViewGraphTest, KeepsTheInliersAndGivesTheirMatrixInPixels) {
  const TwoViewScene scene({.outlier_fraction = 0.5});
  LabeledImages images(2);
  images.add_scene(0, 1, scene);
  images.verify(get_context());
  const TwoViewGeometry& pair = images.graph.pairs.at(0);
  EXPECT_EQ(pair.configuration, PairConfiguration::uncalibrated);
  EXPECT_EQ(pair.match_count, scene.points.size());
  EXPECT_TRUE(std::ranges::is_sorted(pair.inliers, {}, &FeatureMatch::first));
  int true_count = 0;
  for (const FeatureMatch match : pair.inliers) {
    if (!scene.is_inlier[match.first]) continue;
    ++true_count;
    const FeatureKeypoint &a = images.features[0].keypoints[match.first],
                          &b = images.features[1].keypoints[match.second];
    const Vec3d line = pair.fundamental.value() * Vec3d{a.x, a.y, 1};
    // The noise displaces a point by up to 1.1 pixels from the line.
    EXPECT_LT(abs(dot(line, {b.x, b.y, 1})) / std::hypot(line.x, line.y), 1.5);
  }
  EXPECT_EQ(true_count, std::ranges::count(scene.is_inlier, true));
  EXPECT_LE(pair.inliers.size(), true_count + 5);
}

TEST_P(ViewGraphTest, RejectsRandomMatches) {
  for (const int point_count : {20, 100, 1000}) {
    LabeledImages images(2);
    images.add_scene(0, 1, TwoViewScene({.point_count = point_count, .outlier_fraction = 1}));
    EXPECT_EQ(images.verify(get_context()).verified_pair_count, 0) << point_count;
  }
}

TEST_P(ViewGraphTest, ClassifiesPairsByWhatIsKnownOfTheCamera) {
  using enum PairConfiguration;
  using enum IntrinsicsSource;
  const Camera pinhole = Camera::from({1000, 800, 500, 500, 500, 400});
  const Camera fisheye{CameraModel::opencv_fisheye, 1000, 800, {400, 400, 500, 400, 0.05, 0, 0, 0}};
  const auto classify = [&](const Camera& camera, IntrinsicsSource source, TwoViewSceneOptions options) {
    options.extent = 0.8;
    LabeledImages images(2, source, camera);
    images.add_scene(0, 1, TwoViewScene(options));
    images.verify(get_context());
    const TwoViewGeometry& pair = images.graph.pairs.at(0);
    EXPECT_EQ(pair.inliers.size(), options.point_count);
    return pair.configuration;
  };
  EXPECT_EQ(classify(fisheye, given, {}), calibrated);
  EXPECT_EQ(classify(fisheye, metadata, {}), uncalibrated);
  EXPECT_EQ(classify(fisheye, given, {.planar_fraction = 1}), planar);
  EXPECT_EQ(classify(fisheye, given, {.baseline = 0}), panoramic);
  EXPECT_EQ(classify(pinhole, metadata, {.baseline = 0}), panoramic);
  EXPECT_EQ(classify(pinhole, metadata, {.planar_fraction = 1}), planar_or_panoramic);
  EXPECT_EQ(classify(pinhole, unknown, {.baseline = 0}), planar_or_panoramic);
}

TEST_P(ViewGraphTest, DropsTheBackgroundOfATurntableAndKeepsDuplicates) {
  // Images 0 and 1 show one side of an object, and image 2 the other. Image 3 is a copy of image 2.
  constexpr int background_label = 1000;
  LabeledImages images(4);
  images.add_scene(0, 1, TwoViewScene({.point_count = 100, .extent = 0.2}));
  images.add_overlay({2}, 500, 100);
  images.add_overlay({0, 1, 2}, background_label, 400);
  images.features[3] = images.features[2];
  images.labels[3] = images.labels[2];
  const ViewGraphSummary summary = images.verify(get_context());
  ASSERT_EQ(images.graph.pairs.size(), 2);
  EXPECT_EQ(images.graph.pairs[0].pair, (ImagePair{0, 1}));
  EXPECT_GE(images.graph.pairs[0].inliers.size(), 95);
  for (const FeatureMatch match : images.graph.pairs[0].inliers)
    EXPECT_LT(images.labels[0][match.first], background_label);
  EXPECT_EQ(images.graph.pairs[1].pair, (ImagePair{2, 3}));
  EXPECT_TRUE(images.graph.pairs[1].is_duplicate);
  EXPECT_EQ(images.graph.pairs[1].configuration, PairConfiguration::panoramic);
  EXPECT_EQ(summary.duplicate_pair_count, 1);
  EXPECT_EQ(summary.static_pair_count, 4);
}

TEST_P(ViewGraphTest, AWatermarkConnectsNoImagesEvenOfDifferentSizes) {
  LabeledImages images(3);
  images.add_overlay({0, 1, 2}, 0, 40);
  for (int i = 0; i < 3; ++i) images.add_overlay({i}, 1000 * (i + 1), 300);
  // The watermark keeps its distance from the bottom right corner.
  images.features[2].width += 200;
  images.features[2].height += 300;
  for (FeatureKeypoint& keypoint : images.features[2].keypoints) keypoint = {keypoint.x + 200, keypoint.y + 300};
  const ViewGraphSummary summary = images.verify(get_context());
  EXPECT_EQ(summary.verified_pair_count, 0);
  EXPECT_EQ(summary.static_pair_count, 3);
}

/// Returns the images of a camera that moves along a wall. Images up to three steps apart share at least 40 points.
LabeledImages make_wall_images(int image_count) {
  LabeledImages images(image_count);
  for (int image = 0; image < image_count; ++image) {
    for (int label = 40 * image; label < 40 * (image + 4); ++label) {
      images.add_point(
          image, label,
          {0.025 * label - image - 2, 1.5 * sample_white_noise(1, label), 5 + sample_white_noise(2, label)});
      Descriptor& descriptor = images.features[image].descriptors.emplace_back();
      // Half of the values are 31, which gives the norm of a descriptor.
      for (int i = 0; i < descriptor_size; i += 2) descriptor.values[i + hash_counters(3, label, i) % 2] = 31;
    }
  }
  return images;
}

TEST_P(ViewGraphTest, FindsTheOverlappingPairsAtAnyThreadCountBudgetAndBatchDivision) {
  constexpr int image_count = 40;
  LabeledImages images = make_wall_images(image_count);
  const ViewGraphOptions options{.pair_selection = {.appearance_neighbors = 8}};
  const ViewGraphSummary summary = build_view_graph(get_context(), images.features, images.graph, options);
  EXPECT_LT(summary.matched_pair_count, image_count * (image_count - 1) / 2);
  EXPECT_EQ(summary.verified_pair_count, 3 * image_count - 6);
  for (const TwoViewGeometry& pair : images.graph.pairs)
    EXPECT_EQ(pair.inliers.size(), 40 * (4 - (pair.pair.second - pair.pair.first)));

  ViewGraph other = images.graph;
  ViewGraphOptions divided = options;
  divided.process_batch = [](const PairProcessor& process_pairs, std::span<const ImagePair> pairs) {
    std::vector<estimation::PairVerification> results = process_pairs(pairs.subspan(pairs.size() / 3));
    results.append_range(process_pairs(pairs.first(pairs.size() / 3)));
    return results;
  };
  build_view_graph(make_context({.threads = 3, .memory = std::size_t{128} << 20}), images.features, other, divided);
  EXPECT_TRUE(std::ranges::equal(other.pairs, images.graph.pairs, [](const auto& a, const auto& b) {
    return a.inliers == b.inliers && a.fundamental.value().x.y == b.fundamental.value().x.y;
  }));
}

TEST_P(ViewGraphTest, RejectsInvalidInput) {
  LabeledImages images = make_wall_images(2);
  const auto verify = [&](const PairMatches& matches, const ViewGraphOptions& options = {}) {
    verify_view_graph(get_context(), images.features, {&matches, 1}, images.graph, options);
  };
  EXPECT_THAT([&] { verify({{1, 0}, {}}); }, throws_input_error("(1, 0)"));
  EXPECT_THAT([&] { verify({{0, 1}, {{0, 160}}}); }, throws_input_error("indices 0 and 160"));
  EXPECT_THAT([&] { verify({{0, 1}, {}}, {.max_error_px = 0}); }, throws_input_error("`max_error_px`"));
  images.graph.cameras[0].camera.parameters.pop_back();
  EXPECT_THAT([&] { verify({{0, 1}, {}}); }, throws_input_error("needs 4 parameters"));
}

RUN_ON(ViewGraphTest, get_backend_devices());

}  // namespace
}  // namespace rayknit::mapping
