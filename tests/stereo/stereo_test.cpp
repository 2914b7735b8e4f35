#include "rayknit/stereo/stereo.h"

#include <set>

#include "rayknit/stereo/fuse.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit {
namespace {

StereoResult run_stereo(const Context& context, const SyntheticScene& scene, const StereoOptions& options = {}) {
  return stereo(context, select_views(context.threads(), scene.model), scene.photos, options);
}

Vec3f get_normal(const DepthMap& map, int x, int y) {
  return {map.normal.at(x, y, 0), map.normal.at(x, y, 1), map.normal.at(x, y, 2)};
}

/// Returns the score of the pixels whose confidence is at least `min_confidence`.
DepthScore score_confident_pixels(std::vector<DepthMap> maps, const std::vector<DepthMap>& truth,
                                  float min_confidence) {
  for (DepthMap& map : maps) {
    for (std::size_t i = 0; i < map.depth.pixels(); ++i)
      map.depth.values[i] = map.confidence.values[i] < min_confidence ? 0 : map.depth.values[i];
  }
  return score_maps(maps, truth);
}

std::string serialize_points(const Cloud& cloud) {
  std::string bytes;
  for (const CloudPart& part : cloud.parts) {
    bytes.append(reinterpret_cast<const char*>(part.points.data()), part.points.size() * sizeof(CloudPoint));
  }
  return bytes;
}

using StereoOnEachDevice = DeviceTest;
RUN_ON(StereoOnEachDevice, get_all_devices());

TEST_P(StereoOnEachDevice, RecoversDepthsAndNormals) {
  const SyntheticScene scene = render_small_scene();
  const StereoResult result = run_stereo(get_context(), scene);
  const DepthScore unfiltered = score_maps(result.maps.download(false), scene.truth);
  const std::vector<DepthMap> maps = result.maps.download();
  const DepthScore filtered = score_maps(maps, scene.truth);
  // At this size, a large fraction of the pixels are at depth edges or are visible in only one view.
  EXPECT_GT(unfiltered.within_1_percent, 0.9);
  // The filter keeps creases and edges, where 1% is a fraction of a pixel, but gives them a low confidence.
  EXPECT_GT(filtered.estimated, 0.92);
  EXPECT_GT(filtered.within_1_percent / filtered.estimated, 0.935);
  const DepthScore confident = score_confident_pixels(maps, scene.truth, 0.15f);
  EXPECT_GT(confident.estimated, 0.75);
  EXPECT_GT(confident.within_1_percent / confident.estimated, 0.96);
  EXPECT_LT(confident.median_error, 0.001);

  const DepthMap& map = maps[2];
  int kept_count = 0;
  int within_10_degrees = 0;
  for (int y = 0; y < map.depth.height; ++y) {
    for (int x = 0; x < map.depth.width; ++x) {
      const bool is_kept = map.depth.at(x, y) > 0;
      ASSERT_NEAR(norm(get_normal(map, x, y)), is_kept ? 1 : 0, 1e-5);
      ASSERT_NEAR(map.confidence.at(x, y), is_kept ? 0.5 : 0, is_kept ? 0.5001 : 0);
      kept_count += is_kept ? 1 : 0;
      within_10_degrees += dot(get_normal(map, x, y), get_normal(scene.truth[2], x, y)) > 0.985 ? 1 : 0;
    }
  }
  // The steps, columns and spheres are a few pixels wide at this size, so the plane fits span their creases and curves.
  EXPECT_GT(within_10_degrees, 0.7 * kept_count);
}

TEST_P(StereoOnEachDevice, BytesDoNotDependOnThreadsOrBatches) {
  std::vector<Camera> cameras(7, SyntheticOptions::synthetic_camera(131, 99));
  cameras[4] = SyntheticOptions::synthetic_camera(90, 120);
  const SyntheticScene scene = render_scene(get_host_threads(), {cameras});
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (StereoView& view : views) view.sources.resize(2);

  const StereoResult expected = stereo(get_context(), views, scene.photos);
  ASSERT_EQ(expected.batches, 1);
  std::set<int> batch_counts;
  for (const auto& [threads, memory] : {std::pair(1, 6'300'000), {2, 8'500'000}, {7, 0}}) {
    const Context limited_context = make_context({.threads = threads, .memory = static_cast<std::size_t>(memory)});
    const StereoResult result = stereo(limited_context, views, scene.photos);
    batch_counts.insert(result.batches);
    EXPECT_TRUE(result.maps.download(false) == expected.maps.download(false));
    EXPECT_TRUE(result.maps.download() == expected.maps.download());
    EXPECT_TRUE(serialize_points(fuse(result.maps)) == serialize_points(fuse(expected.maps)));
  }
  // A GPU keeps its batches minimal in both budgets, and gives the difference to its cache.
  EXPECT_EQ(batch_counts.size(), get_context().on_gpu() ? 2 : 3);
}

using Stereo = DeviceTest;
RUN_ON(Stereo, get_backend_devices());

TEST_P(Stereo, ScoreMatchesTheScalarTarget) {
  const SyntheticScene scene = render_small_scene();
  const auto score_device = [&](const Context& device) {
    return score_maps(run_stereo(device, scene).maps.download(false), scene.truth).within_1_percent;
  };
  EXPECT_NEAR(score_device(get_context()), score_device(Context({.device = "cpu:scalar"})), 0.003);
}

TEST_P(Stereo, HigherQualityIsMoreAccurate) {
  const SyntheticScene scene = render_small_scene();
  const auto score_quality = [&](Quality quality) {
    return score_maps(run_stereo(get_context(), scene, {quality}).maps.download(false), scene.truth)
        .within_quarter_percent;
  };
  EXPECT_GT(score_quality(Quality::best), score_quality(Quality::balanced));
}

TEST_P(Stereo, TheSeedChangesTheMapsButNotTheScore) {
  const SyntheticScene scene = render_small_scene();
  const std::vector<DepthMap> first = run_stereo(get_context(), scene, {.seed = 1}).maps.download(false);
  const std::vector<DepthMap> second = run_stereo(get_context(), scene, {.seed = 2}).maps.download(false);
  EXPECT_FALSE(first == second);
  EXPECT_NEAR(score_maps(first, scene.truth).within_1_percent, score_maps(second, scene.truth).within_1_percent, 0.005);
}

TEST_P(Stereo, ViewsMayDifferInSizeAndFocalLength) {
  const SyntheticScene scene = render_scene(
      get_host_threads(), {{SyntheticOptions::synthetic_camera(320, 240), SyntheticOptions::synthetic_camera(200, 151),
                            Camera::from({180, 260, 300, 280, 80, 140}), SyntheticOptions::synthetic_camera(321, 200),
                            SyntheticOptions::synthetic_camera(251, 189)}});
  const std::vector<DepthMap> maps = run_stereo(get_context(), scene).maps.download();
  for (std::size_t i = 0; i < maps.size(); ++i) {
    EXPECT_EQ(maps[i].depth.width, scene.photos[i].width);
    const DepthScore score = score_maps({maps[i]}, {scene.truth[i]});
    EXPECT_GT(score.within_1_percent, 0.65) << i;
    const DepthScore confident = score_confident_pixels({maps[i]}, {scene.truth[i]}, 0.2f);
    EXPECT_GT(confident.within_1_percent / confident.estimated, 0.94) << i;
  }
}

TEST_P(Stereo, TwoViewsGiveACloud) {
  const SyntheticScene scene = render_small_scene(2);
  const StereoResult result = run_stereo(get_context(), scene);
  // With one source, the confidence is at most a quarter.
  const DepthScore score = score_confident_pixels(result.maps.download(), scene.truth, 0.05f);
  EXPECT_GT(score.estimated, 0.55);
  EXPECT_GT(score.within_1_percent / score.estimated, 0.94);
  EXPECT_GT(fuse(result.maps).size(), scene.photos[0].pixels() / 2);
}

TEST_P(Stereo, OriginAndScaleDoNotMatter) {
  SyntheticScene scene = render_small_scene();
  const double expected =
      score_maps(run_stereo(get_context(), scene).maps.download(), scene.truth).within_quarter_percent;
  constexpr float scale = 1e3;
  scene.model = scale_and_translate_model(scene.model, scale, {4e9, -5e8, 1e6});
  for (DepthMap& truth : scene.truth) {
    for (float& depth : truth.depth.values) depth *= scale;
  }
  EXPECT_NEAR(score_maps(run_stereo(get_context(), scene).maps.download(), scene.truth).within_quarter_percent,
              expected, 0.003);
}

double compute_sky_fraction_with_depth(const Context& context, const SyntheticScene& scene) {
  const DepthMap map = run_stereo(context, scene).maps.download()[2];
  double sky_count = 0;
  double estimated_count = 0;
  for (std::size_t i = 0; i < map.depth.pixels(); ++i) {
    if (scene.truth[2].depth.values[i] > 0) continue;
    ++sky_count;
    estimated_count += map.depth.values[i] > 0 ? 1 : 0;
  }
  EXPECT_GT(sky_count, 10'000);
  return estimated_count / sky_count;
}

SyntheticScene render_scene_with_sky() {
  return render_scene(get_host_threads(), {std::vector(5, Camera::from({320, 320, 170, 170, 160, 230}))});
}

TEST_P(Stereo, SkyGetsNoDepth) {
  // A narrow band along the roofs keeps a depth.
  EXPECT_LT(compute_sky_fraction_with_depth(get_context(), render_scene_with_sky()), 0.03);
}

TEST_P(Stereo, ASkyThatIsClippedToWhiteGetsNoDepth) {
  SyntheticScene scene = render_scene_with_sky();
  for (std::size_t view = 0; view < scene.photos.size(); ++view) {
    for (std::size_t i = 0; i < scene.photos[view].pixels(); ++i) {
      if (scene.truth[view].depth.values[i] == 0) scene.photos[view].values[i] = rgba(255, 255, 255);
    }
  }
  EXPECT_LT(compute_sky_fraction_with_depth(get_context(), scene), 0.01);
}

TEST_P(Stereo, HandlesWideBaselinesAndCurvedAndThinObjects) {
  // Only the pixels that differ from the default courtyard's are scored, which for a wide baseline is nearly all of
  // them. At this size, the wires are narrower than a pixel.
  const SyntheticScene courtyard = render_small_scene(6, 400, 300);
  for (const auto& [kind, min_fraction] :
       {std::pair(SceneKind::wide_baseline, 0.85), {SceneKind::curved, 0.75}, {SceneKind::thin, 0.44}}) {
    SCOPED_TRACE(scene_names.at(static_cast<int>(kind)));
    SyntheticScene scene = render_scene(get_host_threads(), {std::vector(6, courtyard.model.cameras.at(1)), 0, kind});
    const StereoResult result = run_stereo(get_context(), scene);
    std::vector<Image<float>> normals;
    for (const DepthMap& map : result.maps.download()) normals.push_back(map.normal);
    EXPECT_GT(synthetic::score_normals(normals, scene.truth).within_10_degrees, 0.7);
    for (std::size_t view = 0; view < scene.truth.size(); ++view) {
      Array<float>& depths = scene.truth[view].depth.values;
      std::ranges::transform(depths, courtyard.truth[view].depth.values, depths.begin(),
                             [](float depth, float courtyard_depth) { return depth == courtyard_depth ? 0 : depth; });
    }
    // Another seed, or another processor's rounding, changes the curved scene's fraction by 0.02.
    const auto compute_fraction = [&](const StereoResult& candidate) {
      return score_maps(candidate.maps.download(false), scene.truth).within_1_percent;
    };
    double sum = compute_fraction(result);
    for (const unsigned seed : {1, 2}) sum += compute_fraction(run_stereo(get_context(), scene, {.seed = seed}));
    EXPECT_GT(sum / 3, min_fraction);
  }
}

TEST_P(Stereo, AnEmptyResultNamesItsFilter) {
  SyntheticScene scene = render_small_scene(3, 96, 72);
  for (Photo& photo : scene.photos) std::ranges::fill(photo.values, rgba(90, 90, 90));
  EXPECT_THAT([&] { run_stereo(get_context(), scene); },
              throws_input_error("the cloud would be empty", "the evidence filter"));

  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (int i = 0; i < 3; ++i) views[i].camera_from_world.translation.x += 100 * i;
  EXPECT_THAT([&] { stereo(get_context(), views, scene.photos); },
              throws_input_error("the cloud would be empty", "overlap filter"));
}

TEST_P(Stereo, InsufficientMemoryIsRejectedWithTheRequiredSize) {
  const Context small_context = make_context({.memory = 1 << 20});
  // A GPU's textures are smaller.
  const char* const requirement = small_context.on_gpu() ? "needs 14 MiB" : "needs 15 MiB";
  EXPECT_THAT([&] { run_stereo(small_context, render_small_scene()); }, throws_input_error(requirement, "`memory`"));
}

TEST_P(Stereo, InvalidOptionsAndViewsAreRejectedWithTheirValues) {
  const SyntheticScene scene = render_small_scene(3, 96, 72);
  const auto match_with = [&](const MatchOptions& matching) {
    return [&, matching] { run_stereo(get_context(), scene, {.matching = matching}); };
  };
  EXPECT_THAT(match_with({.window_size = 8}), throws_input_error("`window_size` is 8", "odd"));
  EXPECT_THAT(match_with({.best_n = 9}), throws_input_error("`best_n` is 9", "1 to 7"));
  EXPECT_THAT(match_with({.min_confidence = 1.5}), throws_input_error("`min_confidence` is 1.5", "0 to 1"));
  EXPECT_THAT(match_with({.iterations = 0}), throws_input_error("`iterations` is 0", "1 to 100"));

  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  const auto match_views = [&] { stereo(get_context(), views, scene.photos); };
  views[2].sources = {0, 3};
  EXPECT_THAT(match_views, throws_input_error("view 2", "source 3"));
  views[1].near = -4;
  EXPECT_THAT(match_views, throws_input_error("view 1", "near = -4"));
}

TEST_P(Stereo, ProgressRisesToOneAndCanCancel) {
  const SyntheticScene scene = render_small_scene(3, 96, 72);
  std::vector<double> fractions;
  run_stereo(make_context({.progress = [&](std::string_view, double fraction) { fractions.push_back(fraction); }}),
             scene);
  EXPECT_TRUE(std::ranges::is_sorted(fractions));
  EXPECT_EQ(fractions.back(), 1);
  const Context cancelling_context =
      make_context({.progress = [](std::string_view, double) { throw Error("cancelled"); }});
  EXPECT_THROW(run_stereo(cancelling_context, scene), Error);
}

}  // namespace
}  // namespace rayknit
