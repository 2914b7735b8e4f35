#include "support/anchored.h"

#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

class Anchored : public DeviceTest {
 protected:
  /// Compares one step of the dense and of the patch problem with the reference solver.
  void expect_exact_step(AnchoredScene initial, AnchoredOptions options) const {
    initial.perturb();
    options.iterations = 1;
    options.disparity_damping = 0.5;
    options.second_from_first = initial.shape.second_from_first;
    AnchoredScene expected = initial;
    const double cost = expected.apply_reference_step(options);
    ASSERT_GT(expected.compute_distance(initial), 5e-3);
    for (const ProblemType type : {ProblemType::dense, ProblemType::patches}) {
      if (type == ProblemType::dense && options.free_focal_lengths) continue;
      SCOPED_TRACE(testing::Message() << initial.shape.frame_count << " frames, "
                                      << (type == ProblemType::dense ? "dense" : "patches"));
      AnchoredScene scene = initial;
      const AnchoredSummary summary = scene.adjust(get_context(), type, options);
      // The bound covers float sums in a system with a condition number of about 1e4.
      EXPECT_LT(scene.compute_distance(expected), 3e-5);
      ASSERT_EQ(summary.trace.size(), 2);
      EXPECT_NEAR(summary.trace[0].cost, cost, 1e-4 * cost);
      EXPECT_LT(summary.trace[1].cost, cost);
      EXPECT_EQ(summary.trace[0].observations, std::ssize(initial.weights.get_values()) / 2);
    }
  }
};

/// The first count takes the sliding-window path, and the second the sparse path with reordering on the host.
constexpr std::array frame_counts = {6, 45};

TEST_P(Anchored, MatchesReferenceStep) {
  for (const int frame_count : {2, 6, 33, 45}) expect_exact_step(AnchoredScene({frame_count}), {.weight_scale = 0.5});
  expect_exact_step(AnchoredScene({.frame_count = 3, .height = 23, .width = 25}), {});
}

TEST_P(Anchored, SumsRepeatedEdgesWithRobustLoss) {
  for (const Loss loss : {Loss::huber, Loss::soft_l1, Loss::cauchy}) {
    expect_exact_step(AnchoredScene({.has_repeated_edges = true}), {.loss = loss, .loss_scale_px = 0.1f});
  }
}

TEST_P(Anchored, KeepsMaskedFramesFixed) {
  for (const int frame_count : {6, 60}) {
    AnchoredOptions options;
    for (int i = 0; i < frame_count; ++i) {
      options.free_poses.mask.push_back(i % 3 != 1 ? 1 : 0);
      options.free_disparities.mask.push_back(i % 4 != 2 ? 1 : 0);
    }
    expect_exact_step(AnchoredScene({frame_count}), options);
  }
  expect_exact_step(AnchoredScene({}), {.free_poses = {2, 4}, .free_disparities = {1, 3}});
}

TEST_P(Anchored, OptimizesOnlyPosesOrOnlyDisparities) {
  for (const int frame_count : frame_counts) {
    expect_exact_step(AnchoredScene({frame_count}), {.free_disparities = FrameSet::none()});
    expect_exact_step(AnchoredScene({frame_count}), {.free_poses = FrameSet::none()});
  }
  // The reduced system is block diagonal in this case.
  expect_exact_step(AnchoredScene({.edge_radius = 0, .has_hub = true}), {.free_disparities = FrameSet::none()});
}

TEST_P(Anchored, OptimizesAllUnknownsJointly) {
  const FramePose second{{0.9950042f, {0, 0.0998334f, 0}}, {-0.3f, 0.02f, 0.01f}};
  for (const int frame_count : frame_counts) {
    AnchoredScene scene({.frame_count = frame_count, .intrinsics_per_frame = true, .second_from_first = second});
    scene.has_prior = true;
    expect_exact_step(scene, {.refine_focal_length = true, .prior_weight = 3});
    scene.has_scale_shift = true;
    for (int i = 0; i < frame_count; ++i) scene.scale_shift(i, i % 2) += 0.05f;
    expect_exact_step(scene, {.refine_focal_length = true, .prior_weight = 3});
  }
}

TEST_P(Anchored, OptimizesSharedIntrinsicsWithAPrior) {
  for (const int frame_count : frame_counts) {
    AnchoredScene scene({.frame_count = frame_count, .intrinsics_per_frame = true, .distortion = Vec2f{0, 0}});
    scene.has_prior = true;
    for (const float aspect_scale : {0.f, 0.5f}) {
      const SharedIntrinsics shared{.step_scales = {2, aspect_scale, 3, 4, 0.5, 0.25},
                                    .prior_means = {2, 2, 3, 3, 0.1f, 0},
                                    .prior_weights = {5, 4, 0.3f, 0, 20, 10}};
      expect_exact_step(scene, {.prior_weight = 3, .shared_intrinsics = shared});
    }
  }
}

TEST_P(Anchored, OptimizesAFocalLengthPerFrame) {
  for (const int frame_count : frame_counts) {
    AnchoredScene scene({.frame_count = frame_count, .intrinsics_per_frame = true});
    scene.has_prior = true;
    expect_exact_step(scene, {.prior_weight = 3, .free_focal_lengths = FrameSet{0, frame_count - 2}});
    expect_exact_step(scene, {.free_disparities = FrameSet::none(), .free_focal_lengths = FrameSet{}});
  }
}

TEST_P(Anchored, RecoversTheDistortionAndThePrincipalPoint) {
  const AnchoredScene truth({.frame_count = 8, .edge_radius = 3, .noise_px = 0, .distortion = Vec2f{-0.1f, 0.04f}});
  for (const ProblemType type : {ProblemType::dense, ProblemType::patches}) {
    AnchoredScene scene = truth;
    scene.perturb();
    scene.intrinsics(0, 2) += 0.2f;
    scene.distortion.get_values() = {0, 0};
    scene.adjust(get_context(), type,
                 {.iterations = 12,
                  .free_poses = {2},
                  .absolute_damping = 0,
                  .shared_intrinsics = SharedIntrinsics{{1, 1, 1, 1, 1, 1}}});
    EXPECT_LT(scene.compute_distance(truth), 1e-4);
  }
}

TEST_P(Anchored, RejectsInconsistentFreeIntrinsics) {
  const auto adjust_scene = [&](const AnchoredScene::Shape& shape, const AnchoredOptions& options) {
    return [=, this] { AnchoredScene(shape).adjust(get_context(), ProblemType::dense, options); };
  };
  EXPECT_THAT(adjust_scene({.distortion = Vec2f{0, 0}}, {}), throws_input_error("distortion", "shared_intrinsics"));
  EXPECT_THAT(adjust_scene({}, {.shared_intrinsics = SharedIntrinsics{{0, 0, 0, 0, 1, 0}}}), throws_input_error("k1"));
  EXPECT_THAT(adjust_scene({.intrinsics_per_frame = true}, {.free_focal_lengths = FrameSet{}}),
              throws_input_error("patch problem"));
}

/// On a GPU, this host's rows do not fit in shared memory.
TEST_P(Anchored, SolvesHostObservedByAllFrames) {
  expect_exact_step(AnchoredScene({.frame_count = 90, .height = 3, .width = 4, .edge_radius = 1, .has_hub = true}), {});
}

TEST_P(Anchored, RecoversTheSceneAndItsFocalLength) {
  const AnchoredScene truth({.frame_count = 8, .edge_radius = 3, .noise_px = 0});
  for (const ProblemType type : {ProblemType::dense, ProblemType::patches}) {
    AnchoredScene scene = truth;
    scene.perturb();
    scene.intrinsics(0, 0) *= 1.15f;
    scene.intrinsics(0, 1) *= 1.15f;
    const AnchoredSummary summary = scene.adjust(
        get_context(), type, {.iterations = 12, .free_poses = {2}, .refine_focal_length = true, .absolute_damping = 0});
    EXPECT_LT(scene.compute_distance(truth), 1e-4);
    EXPECT_LT(summary.trace.back().cost, 1e-8 * summary.trace.front().cost);
  }
}

TEST_P(Anchored, IsIdenticalForAnyThreadCountAndEdgeOrder) {
  const Context single_threaded = make_context({.threads = 1});
  const Context multi_threaded = make_context({.threads = 3});
  for (const int frame_count : frame_counts) {
    for (const ProblemType type : {ProblemType::dense, ProblemType::patches}) {
      AnchoredScene first({.frame_count = frame_count, .height = 20, .width = 30, .edge_radius = 3});
      first.perturb();
      AnchoredScene second = first;
      const double cost = first.adjust(single_threaded, type, {}, 1).trace.back().cost;
      EXPECT_EQ(second.adjust(multi_threaded, type, {}, 2).trace.back().cost, cost);
      EXPECT_EQ(first.compute_distance(second), 0);
    }
  }
}

TEST_P(Anchored, IgnoresNonFiniteAndZeroWeightObservations) {
  for (const ProblemType type : {ProblemType::dense, ProblemType::patches}) {
    AnchoredScene clean({});
    clean.perturb();
    clean.weights(3, 0, 1, 1) = clean.weights(4, 0, 2, 2) = clean.weights(4, 1, 2, 2) = 0;
    AnchoredScene corrupted = clean;
    corrupted.positions(3, 0, 1, 1) = NAN;
    corrupted.positions(4, 1, 2, 2) = INFINITY;
    corrupted.weights(4, 1, 2, 2) = 1;
    const std::int64_t observation_count = std::ssize(clean.weights.get_values()) / 2;
    EXPECT_EQ(clean.adjust(get_context(), type, {}).trace[0].observations, observation_count - 1);
    EXPECT_EQ(corrupted.adjust(get_context(), type, {}).trace[0].observations, observation_count - 1);
    EXPECT_EQ(corrupted.compute_distance(clean), 0);

    corrupted.disparities(2, 1, 1) = NAN;
    EXPECT_FALSE(corrupted.adjust(get_context(), type, {}).failed_step);
    EXPECT_EQ(std::ranges::count_if(corrupted.disparities.get_values(), [](float d) { return std::isnan(d); }), 1);
  }
}

TEST_P(Anchored, ReportsFailedStepWithoutApplyingIt) {
  for (const int frame_count : frame_counts) {
    AnchoredScene initial({frame_count});
    initial.perturb();
    AnchoredScene scene = initial;
    const AnchoredSummary summary = scene.adjust(
        get_context(), frame_count > 6 ? ProblemType::patches : ProblemType::dense, {.absolute_damping = -1e6});
    EXPECT_EQ(summary.failed_step, 0);
    EXPECT_EQ(summary.trace.size(), 1);
    EXPECT_EQ(scene.compute_distance(initial), 0);
  }
}

TEST_P(Anchored, RejectsOutOfRangeIndexAndModifiesNothing) {
  for (const int frame_count : frame_counts) {
    for (const std::int64_t invalid_index : {std::int64_t{-1}, std::int64_t{frame_count}, std::int64_t{1} << 32}) {
      AnchoredScene initial({frame_count});
      initial.perturb();
      AnchoredScene scene = initial;
      scene.targets[5] = invalid_index;
      EXPECT_THAT([&] { scene.adjust(get_context(), ProblemType::dense, {}); },
                  throws_input_error("targets[5] is " + std::to_string(invalid_index)));
      scene.poses.download();
      scene.disparities.download();
      EXPECT_EQ(scene.compute_distance(initial), 0);
    }
  }
}

TEST_P(Anchored, RejectsSystemThatExceedsMemoryBudget) {
  const Context low_memory_context = make_context({.memory = 100'000});
  AnchoredScene scene({45});
  EXPECT_THAT([&] { scene.adjust(low_memory_context, ProblemType::dense, {}); },
              throws_input_error("free fewer poses"));
}

RUN_ON(Anchored, get_all_devices());

TEST(FramePose, AppliesTwistOfAnyAngle) {
  for (const double angle : {1e-7, 0.09, 0.11, 3., 20.}) {
    const FramePose actual = FramePose{}.apply_twist({1, 0, 2}, {0, 0, angle});
    const Vec3d expected{std::sin(angle) / angle, 2 * square(std::sin(angle / 2)) / angle, 2};
    EXPECT_LT(norm(cast<double>(actual.translation) - expected), 1e-7) << angle;
    EXPECT_NEAR(actual.rotation.axis.z, std::sin(angle / 2), 1e-7) << angle;
  }
}

}  // namespace
}  // namespace rayknit
