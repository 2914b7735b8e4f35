#include "rayknit/features/extract.h"

#include <gmock/gmock.h>

#include <array>
#include <numbers>
#include <numeric>

#include "features/blob_scene.h"
#include "rayknit/features/matcher.h"
#include "rayknit/features/scale_space.h"
#include "support/devices.h"

namespace rayknit::features {
namespace {

constexpr double two_pi = 2 * std::numbers::pi;

ImageFeatures extract_one(const Context& context, const Photo& photo, const ExtractionOptions& options = {}) {
  return extract_features(context, std::array{to_photo_view(photo)}, options).at(0);
}

double get_distance(const FeatureKeypoint& keypoint, Vec2d point) {
  return std::hypot(keypoint.x - point.x, keypoint.y - point.y);
}

/// Checks the keypoints of isolated spots whose deviations are multiples of `unit`.
void expect_spots_are_located(const Context& context, int width, int height, double unit, int max_image_size) {
  std::vector<GaussianSpot> spots;
  for (int i = 0; i < 6; ++i) {
    const int row = i / 3;
    spots.push_back({{width * (0.2 + 0.3 * (i % 3)) + 0.37 * i, height * (0.27 + 0.45 * row) - 0.29 * i},
                     unit * (1 + 0.3 * i),
                     i % 2 == 0 ? 110. : -110.});
  }
  const ImageFeatures image =
      extract_one(context, render_spots(spots, width, height), {.max_image_size = max_image_size});
  ASSERT_FALSE(image.keypoints.empty());
  EXPECT_EQ(image.reduction, (width + max_image_size - 1) / max_image_size);
  for (const GaussianSpot& spot : spots) {
    const FeatureKeypoint nearest =
        std::ranges::min(image.keypoints, {}, [&](const FeatureKeypoint& k) { return get_distance(k, spot.center); });
    // An error in the pixel convention would be at least a quarter of a pixel, which is over 5% of these deviations.
    EXPECT_LT(get_distance(nearest, spot.center), 0.02 * spot.deviation) << width << ", " << spot.deviation;
    // The difference of the levels s and 2^(1/3) s approximates the Laplacian at their geometric mean.
    EXPECT_NEAR(nearest.scale * std::exp2(1. / 6) / spot.deviation, 1, 0.06) << width << ", " << spot.deviation;
  }
}

/// Returns the textbook RootSIFT descriptor, of unit norm, from exact gradients and trilinear interpolation.
std::array<double, descriptor_size> compute_reference_descriptor(const std::vector<GaussianSpot>& spots,
                                                                 const FeatureKeypoint& keypoint) {
  const auto tent = [](double x) { return std::max(1 - std::abs(x), 0.); };
  const PlaneSimilarity frame{{keypoint.x, keypoint.y}, keypoint.orientation, 3.75 * keypoint.scale};
  std::array<double, descriptor_size> bins{};
  for (int sample = 0; sample < 400; ++sample) {
    const int row = sample / 20;
    const double u = (sample % 20 - 9.5) / 4, v = (row - 9.5) / 4;
    const Vec2d gradient =
        compute_spot_gradient(spots, frame.transform_point({keypoint.x + u, keypoint.y + v}), keypoint.scale);
    const double direction = (std::atan2(gradient.y, gradient.x) - keypoint.orientation) * 8 / two_pi;
    const double magnitude = std::hypot(gradient.x, gradient.y) * std::exp(-(u * u + v * v) / 8);
    for (int cell = 0; cell < 16; ++cell) {
      const int cell_row = cell / 4;
      const double weight = magnitude * tent(u - (cell % 4 - 1.5)) * tent(v - (cell_row - 1.5));
      for (int i = 0; i < 8 && weight > 0; ++i) bins[8 * cell + i] += weight * tent(std::remainder(direction - i, 8));
    }
  }
  const double limit = 0.2 * std::sqrt(std::inner_product(bins.begin(), bins.end(), bins.begin(), 0.));
  for (double& bin : bins) bin = std::min(bin, limit);
  const double sum = std::reduce(bins.begin(), bins.end());
  for (double& bin : bins) bin = std::sqrt(bin / sum);
  return bins;
}

using FeatureExtraction = DeviceTest;
RUN_ON(FeatureExtraction, get_all_devices());

TEST_P(FeatureExtraction, SpotsAreLocatedInThePhotosPixels) {
  expect_spots_are_located(get_context(), 171, 131, 1.9, 2400);
  expect_spots_are_located(get_context(), 523, 361, 5.3, 300);
  expect_spots_are_located(get_context(), 761, 502, 7.7, 300);
}

TEST_P(FeatureExtraction, DescriptorsAgreeWithTheTextbookDefinition) {
  const std::vector<GaussianSpot> spots = make_random_spots(131, 127);
  const ImageFeatures image = extract_one(get_context(), render_spots(spots, 131, 127));
  int count = 0;
  for (std::size_t i = 0; i < image.keypoints.size() && count < 8; ++i) {
    if (get_distance(image.keypoints[i], {65, 63}) + 13 * image.keypoints[i].scale > 63) continue;
    const auto expected = compute_reference_descriptor(spots, image.keypoints[i]);
    const double cosine =
        std::inner_product(expected.begin(), expected.end(), image.descriptors[i].values, 0.) / descriptor_norm;
    // The coarser lattice and the decomposition of gradients deviate a little. Unrelated descriptors give about 0.8.
    EXPECT_NEAR(cosine, 1, 0.015) << i;
    ++count;
  }
  EXPECT_EQ(count, 8);
}

TEST_P(FeatureExtraction, FeaturesAreInvariantToRotationScaleAndContrast) {
  const std::vector<GaussianSpot> spots = make_random_spots(203, 181);
  const PlaneSimilarity motion{{100, 90}, 2.1, 1.3};
  std::vector<GaussianSpot> moved = motion.transform_spots(spots);
  for (GaussianSpot& spot : moved) spot.amplitude *= 0.4;
  const Photo first = render_spots(spots, 203, 181), second = render_spots(moved, 211, 190);
  const auto images = extract_features(get_context(), std::array{to_photo_view(first), to_photo_view(second)});
  const auto matches = Matcher(get_context()).match_pairs(images, std::array{ImagePair{0, 1}}).at(0).matches;
  ASSERT_GT(matches.size(), images[1].keypoints.size() / 2);
  std::vector<double> position_errors, angle_errors, scale_errors;
  for (const FeatureMatch& match : matches) {
    const FeatureKeypoint &a = images[0].keypoints[match.first], &b = images[1].keypoints[match.second];
    position_errors.push_back(get_distance(b, motion.transform_point({a.x, a.y})));
    angle_errors.push_back(std::abs(std::remainder(b.orientation - a.orientation - motion.angle, two_pi)));
    scale_errors.push_back(std::abs(b.scale / (a.scale * motion.scale) - 1));
  }
  const auto get_quantile = [](std::vector<double> values, double fraction) {
    std::ranges::sort(values);
    return values[static_cast<std::size_t>(fraction * static_cast<double>(values.size()))];
  };
  EXPECT_LT(get_quantile(position_errors, 0.5), 0.15);
  EXPECT_LT(get_quantile(position_errors, 0.95), 1);
  EXPECT_LT(get_quantile(angle_errors, 0.5), 0.05);
  EXPECT_LT(get_quantile(scale_errors, 0.5), 0.05);
}

TEST_P(FeatureExtraction, KeypointsAvoidTheMaskAndHaveThePixelsColor) {
  Photo photo = render_spots(make_random_spots(150, 100), 150, 100);
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) photo.at(x, y) = x < 70 ? 0 : (photo.at(x, y) & ~0xff0000U) | (x + y) << 16;
  }
  const ImageFeatures image = extract_one(get_context(), photo);
  EXPECT_GT(image.keypoints.size(), 50);
  for (const FeatureKeypoint& keypoint : image.keypoints) {
    EXPECT_GT(keypoint.x, 70 + 2.9 * keypoint.scale);
    EXPECT_EQ(keypoint.color, photo.at(static_cast<int>(keypoint.x), static_cast<int>(keypoint.y)));
  }
}

TEST_P(FeatureExtraction, PhotosWithoutTextureHaveNoKeypoints) {
  for (const auto& [width, height] : {std::pair(1, 1), {3, 700}, {700, 13}, {24, 24}, {100, 50}}) {
    const ImageFeatures image = extract_one(get_context(), render_spots({}, width, height), {.max_image_size = 100});
    EXPECT_EQ(image.width, width);
    EXPECT_TRUE(image.keypoints.empty() && image.descriptors.empty());
  }
}

using FeatureBatches = DeviceTest;
RUN_ON(FeatureBatches, get_backend_devices());

TEST_P(FeatureBatches, SpotsAreLocatedWithoutResampling) {
  expect_spots_are_located(get_context(), 1201, 903, 2.7, 2400);
}

TEST_P(FeatureBatches, ResultDependsOnlyOnThePhoto) {
  const std::array photos{render_spots(make_random_spots(301, 157), 301, 157), render_spots({}, 5, 5),
                          render_spots(make_random_spots(90, 140, 2), 90, 140)};
  const ExtractionOptions options{.max_features = 150, .max_image_size = 200};
  std::vector<ImageFeatures> expected;
  std::vector<PhotoView> views;
  for (const Photo& photo : photos) {
    expected.push_back(extract_one(make_context({.threads = 1}), photo, options));
    views.push_back(to_photo_view(photo));
  }
  for (const std::size_t memory : {std::size_t{0}, std::size_t{1} << 20}) {
    const Context context = make_context({.threads = 3, .memory = memory});
    Extractor extractor(context, options);
    EXPECT_EQ(extractor.extract_features(views), expected);
    Buffer<Rgba> pixels(context, photos[2].pixels());
    pixels.upload(photos[2].values);
    EXPECT_EQ(extractor.extract_features(std::array{PhotoView{pixels.data(), 90, 140, true}}).at(0), expected[2]);
  }
}

TEST_P(FeatureBatches, LimitedFeaturesCoverFaintRegionsAndAreSortedByScale) {
  std::vector<GaussianSpot> spots = make_random_spots(400, 300);
  for (GaussianSpot& spot : spots) spot.amplitude *= spot.center.x < 200 ? 0.3 : 1;
  const ImageFeatures image = extract_one(get_context(), render_spots(spots, 400, 300), {.max_features = 600});
  EXPECT_EQ(image.keypoints.size(), 600);
  EXPECT_EQ(image.descriptors.size(), 600);
  EXPECT_TRUE(std::ranges::is_sorted(image.keypoints, std::greater(), &FeatureKeypoint::scale));
  // Selection by contrast alone leaves none in the faint half.
  EXPECT_GT(std::ranges::count_if(image.keypoints, [](const FeatureKeypoint& k) { return k.x < 190; }), 60);
}

TEST_P(FeatureBatches, AHazyPhotoHasFeatures) {
  std::vector<GaussianSpot> spots = make_random_spots(200, 150);
  const std::size_t clear_count = extract_one(get_context(), render_spots(spots, 200, 150)).keypoints.size();
  for (GaussianSpot& spot : spots) spot.amplitude *= 0.1;
  EXPECT_GT(extract_one(get_context(), render_spots(spots, 200, 150)).keypoints.size(), clear_count / 2);
}

TEST_P(FeatureBatches, TooManyBlobsRaiseTheThreshold) {
  const Photo photo = render_spots(make_random_spots(120, 90), 120, 90);
  Buffer<Rgba> pixels(get_context(), photo.pixels());
  pixels.upload(photo.values);
  PhotoPyramid pyramid = plan_pyramid(120, 90, 2400);
  const Buffer<std::byte> memory(get_context(), get_pyramid_bytes(pyramid));
  assign_pyramid_memory(pyramid, memory.data());
  pyramid.photo = pixels.data();
  const std::vector<Blob> all = detect_blobs(get_context(), {&pyramid, 1}).at(0);
  pyramid.blob_capacity = static_cast<int>(all.size()) - 1;
  const std::vector<Blob> strong = detect_blobs(get_context(), {&pyramid, 1}).at(0);
  EXPECT_THAT(strong.size(), testing::AllOf(testing::Lt(all.size()), testing::Gt(all.size() / 2)));
  for (const Blob& blob : strong) EXPECT_GE(blob.contrast, 0.9 * pyramid.min_contrast);
}

TEST(FeatureOptions, InvalidValuesAreNamed) {
  const Context context({.device = "cpu", .threads = 1});
  const auto throws = [](const char* text) { return testing::ThrowsMessage<InputError>(testing::HasSubstr(text)); };
  EXPECT_THAT([&] { return extract_features(context, {}, {.max_features = 0}); }, throws("`max_features` is 0"));
  EXPECT_THAT([&] { return extract_features(context, {}, {.max_image_size = 3}); }, throws("`max_image_size` is 3"));
  EXPECT_THAT([&] { return extract_features(context, std::array{PhotoView{}}); }, throws("photo 0 has 0 x 0 pixels"));
  Matcher matcher(context);
  EXPECT_THAT([&] { return matcher.match_pairs({}, {}, {.max_ratio = 2}); }, throws("`max_ratio` is 2"));
  EXPECT_THAT([&] { return matcher.match_pairs({}, std::array{ImagePair{0, 1}}); }, throws("the pair (0, 1)"));
}

}  // namespace
}  // namespace rayknit::features
