#include <numbers>

#include "rayknit/track/loop_closure/place_recognizer.h"
#include "rayknit/track/loop_closure/pose_graph.h"
#include "rayknit/track/video/loop_correction.h"
#include "support/devices.h"
#include "support/synthetic_video.h"

namespace rayknit::loop_closure {
namespace {

using LoopClosureOnDevice = DeviceTest;

constexpr PoseDeviation odometry_deviation{.rotation = 0.005, .translation = 0.01, .scale = 0.01};
constexpr PoseDeviation loop_deviation{.rotation = 0.001, .translation = 0.002, .scale = 0.002};

/// Returns the camera_from_world at `index` on a circle of radius 10, which has `period` nodes.
ScaledPose get_circle_pose(int index, int period) {
  const Rotation rotation = Rotation::from_vector({0, 2 * std::numbers::pi * index / period, 0});
  return ScaledPose::from_pose(Pose{rotation, rotation * Vec3d{-10, 0, 0}}.inverse());
}

/// Returns a chain whose every step is `error` times the true one.
PoseGraphProblem make_chain(int node_count, const std::function<ScaledPose(int)>& truth, const ScaledPose& error,
                            ScaleMode scale_mode) {
  PoseGraphProblem problem{.camera_from_world = {truth(0)}, .scale_mode = scale_mode};
  for (int i = 1; i < node_count; ++i) {
    const ScaledPose step = error * truth(i) * truth(i - 1).inverse();
    problem.constraints.push_back({i - 1, i, step, odometry_deviation});
    problem.camera_from_world.push_back(step * problem.camera_from_world.back());
  }
  return problem;
}

PoseConstraint make_identity_loop(int first, int second) { return {first, second, {}, loop_deviation, true}; }

double compute_max_error(const PoseGraphProblem& problem, const std::function<ScaledPose(int)>& truth) {
  double max_error = 0;
  for (int i = 0; const ScaledPose& pose : problem.camera_from_world)
    max_error = max(max_error, norm(pose.inverse().translation - truth(i++).inverse().translation));
  return max_error;
}

TEST_P(LoopClosureOnDevice, APoseGraphRemovesUniformDrift) {
  const auto truth = [](int i) { return get_circle_pose(i, 100); };
  for (const auto& [mode, scale] : {std::pair(ScaleMode::fixed, 1.), {ScaleMode::estimated, 1.003}}) {
    PoseGraphProblem problem = make_chain(101, truth, {Rotation::from_vector({0, 0.002, 0}), {0, 0, 0}, scale}, mode);
    ASSERT_GT(compute_max_error(problem, truth), 1);
    ASSERT_TRUE(is_loop_plausible(problem, make_identity_loop(0, 100)));
    problem.constraints.push_back(make_identity_loop(0, 100));
    EXPECT_THAT(optimize_pose_graph(get_context(), problem), testing::IsEmpty());
    // By symmetry, the optimum spreads the correction evenly. The loop itself takes a 2500th of it.
    EXPECT_LT(compute_max_error(problem, truth), 0.02);
    EXPECT_NEAR(problem.camera_from_world.back().scale, 1, 1e-3);
  }
}

TEST_P(LoopClosureOnDevice, APoseGraphRejectsALoopThatOthersContradict) {
  const auto truth = [](int i) { return get_circle_pose(i, 100); };
  PoseGraphProblem problem = make_chain(120, truth, {Rotation::from_vector({0, 0.001, 0})}, ScaleMode::estimated);
  for (int i = 0; i < 20; i += 2) problem.constraints.push_back(make_identity_loop(i, 100 + i));
  problem.constraints.push_back(make_identity_loop(7, 109));
  EXPECT_THAT(optimize_pose_graph(get_context(), problem), testing::ElementsAre(problem.constraints.size() - 1));
  // The false loop is wrong by 1.3.
  EXPECT_LT(compute_max_error(problem, truth), 0.1);
}

TEST(LoopPlausibility, DriftDoesNotExplainRepeatedStructure) {
  for (const ScaleMode mode : {ScaleMode::fixed, ScaleMode::estimated}) {
    const PoseGraphProblem line =
        make_chain(20'000, [](int i) { return ScaledPose{.translation = {0, 0, -0.1 * i}}; }, {}, mode);
    for (const int index : {5, 100, 19'999}) EXPECT_FALSE(is_loop_plausible(line, make_identity_loop(0, index)));

    PoseGraphProblem circle = make_chain(120, [](int i) { return get_circle_pose(i, 100); }, {}, mode);
    EXPECT_FALSE(is_loop_plausible(circle, make_identity_loop(0, 50)));
    // One node is within the drift of a whole circle, but not within that of the path through a true loop.
    EXPECT_TRUE(is_loop_plausible(circle, make_identity_loop(10, 111)));
    circle.constraints.push_back(make_identity_loop(5, 105));
    EXPECT_FALSE(is_loop_plausible(circle, make_identity_loop(10, 111)));
    EXPECT_TRUE(is_loop_plausible(circle, make_identity_loop(10, 110)));
  }
}

TEST(LoopPlausibility, ALongPathMayChangeItsScaleSteadily) {
  const auto truth = [](int i) { return get_circle_pose(i, 2000); };
  const PoseGraphProblem problem = make_chain(2001, truth, {.scale = std::pow(17, 1. / 2000)}, ScaleMode::estimated);
  EXPECT_TRUE(is_loop_plausible(problem, make_identity_loop(0, 2000)));
}

TEST_P(LoopClosureOnDevice, ALongCorrectionTakesSeveralStepsAndMovesLaterKeyframes) {
  constexpr int period = 2000;
  video::KeyframeGraph graph{.camera = synthetic_video_camera.paraxial(), .has_depth = true};
  const auto add_keyframe = [&](int i) {
    // The steps have the true rotation, and grow to 1.5 times their true length.
    Pose step = (get_circle_pose(i, period) * get_circle_pose(i - 1, period).inverse()).to_pose();
    step.translation = std::pow(1.5, 1. * i / period) * step.translation;
    graph.frames.push_back({.input_index = graph.frames.size(), .keyframe_index = i});
    graph.keyframes.push_back({.frame_index = graph.frames.size() - 1,
                               .camera_from_world = i == 0 ? get_circle_pose(0, period).to_pose()
                                                           : step * graph.keyframes.back().camera_from_world,
                               .parent_index = i - 1});
  };
  for (int i = 0; i <= period; ++i) add_keyframe(i);
  graph.open_loops.push_back(video::make_loop_constraint(graph, 0, period, {.scale = 1.5}));
  for (video::LoopCorrection correction(get_context(), graph); !correction.advance(graph);)
    add_keyframe(graph.get_last_keyframe_index() + 1);
  EXPECT_GT(graph.get_last_keyframe_index(), period);
  EXPECT_TRUE(graph.open_loops.empty());
  EXPECT_NEAR(graph.keyframes.back().median_disparity, 1.5, 0.05);
  // The drift was 5. The loop's own deviations leave a few percent of it.
  for (int i = 0; i <= graph.get_last_keyframe_index(); ++i)
    ASSERT_LT(norm(graph.keyframes[i].camera_from_world.centre() - get_circle_pose(i, period).inverse().translation),
              0.2);
}

TEST_P(LoopClosureOnDevice, RecognizesARevisitedViewAndNoOther) {
  const Room wall{{500, 50, 2}, {}, 0};
  const Pinhole camera = synthetic_video_camera.paraxial();
  PlaceRecognizer recognizer(get_context());
  const auto extract = [&](const Pose& world_from_camera) {
    const Photo photo = convert_to_photo(render_video_frame(world_from_camera, synthetic_video_camera, wall));
    return recognizer.extract_features(features::to_photo_view(photo));
  };
  // The vocabulary is trained at 32 keyframes, and its index is complete two keyframes later.
  for (int i = 0; i < 35; ++i) EXPECT_EQ(recognizer.add_keyframe(extract({{}, {3. * i, 0, 0}})), i);
  PlaceQuery query{.camera = camera, .get_geometry = [&](int i) {
                     return KeyframeGeometry{camera,
                                             std::vector<float>(recognizer.get_features(i).keypoints.size(), 2)};
                   }};
  const Pose keyframe_from_query{Rotation::from_vector({0.1, -0.2, 1}), {0.4, 0.1, 0.3}};
  for (const int index : {0, 20, 34}) {
    const ImageFeatures features = extract(Pose{{}, {3. * index, 0, 0}} * keyframe_from_query);
    const std::vector<PlaceCandidate> candidates = recognizer.find_candidates(features, query);
    ASSERT_EQ(candidates.size(), 1);
    EXPECT_EQ(candidates[0].keyframe_index, index);
    // Two centimetres are two pixels on the wall.
    EXPECT_LT(norm((candidates[0].query_from_keyframe * keyframe_from_query).translation), 0.02);
    recognizer.release_keyframe(index);
    EXPECT_THAT(recognizer.find_candidates(features, query), testing::IsEmpty());
  }
  EXPECT_THAT(recognizer.find_candidates(extract({{}, {-9, 0, 0}}), query), testing::IsEmpty());
  EXPECT_THAT(recognizer.find_candidates({}, query), testing::IsEmpty());
  query.is_eligible = [](int i) { return i != 7; };
  EXPECT_THAT(recognizer.find_candidates(recognizer.get_features(7), query), testing::IsEmpty());
  query.extra_candidates = {7};
  EXPECT_EQ(recognizer.find_candidates(recognizer.get_features(7), query).size(), 1);
}

RUN_ON(LoopClosureOnDevice, get_backend_devices());

}  // namespace
}  // namespace rayknit::loop_closure
