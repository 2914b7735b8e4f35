// The steps of the mapper that ordinary input does not reach, or whose errors a later step would hide.

#include <numeric>

#include "rayknit/bundle/sparse/levenberg_marquardt.h"
#include "rayknit/geometry/similarity.h"
#include "rayknit/sfm/mapper/block_system.h"
#include "rayknit/sfm/mapper/calibration.h"
#include "rayknit/sfm/mapper/component_mapper.h"
#include "rayknit/sfm/mapper/global_positioning.h"
#include "rayknit/sfm/mapper/model_conversion.h"
#include "rayknit/sfm/mapper/model_merging.h"
#include "rayknit/sfm/mapper/pruning.h"
#include "rayknit/sfm/mapper/registration.h"
#include "rayknit/sfm/mapper/rotation_averaging.h"
#include "rayknit/sfm/mapper/track_extension.h"
#include "rayknit/sfm/mapper/triangulation.h"
#include "support/bundles.h"
#include "support/devices.h"
#include "support/view_graphs.h"

namespace rayknit::mapping {
namespace {

class MapperSteps : public DeviceTest, protected CaptureGenerator {
 protected:
  /// Makes the problem of an orbit with known intrinsics. Its images are in the order of capture.
  void make_orbit_problem(int view_count, double arc_rad) {
    add_sphere({0, 0, 0}, 1000);
    capture_ = make_capture(get_context(), make_orbit_views(make_capture_camera(), {0, 0, 0}, view_count, arc_rad));
    capture_.graph.cameras[0] = {make_capture_camera(), IntrinsicsSource::given};
    for (int i = 0; i < view_count; ++i) capture_.graph.images[i].capture_time = i;
    rebuild_problem();
  }

  void rebuild_problem() {
    std::vector<int> indices(capture_.views.size());
    std::iota(indices.begin(), indices.end(), 0);
    problem_.emplace(make_problem(get_context(), capture_.features, capture_.graph, options_, log_, indices));
    reconstruction_ = initialize_reconstruction(*problem_);
    tracks_ = confirm_edges(*problem_, reconstruction_.edge_statuses);
  }

  void set_true_poses() {
    for (std::size_t i = 0; i < capture_.views.size(); ++i)
      reconstruction_.poses[i] = capture_.views[i].camera_from_world;
  }

  [[nodiscard]] double compute_pose_error() const {
    return compute_max_pose_error(capture_, make_model(*problem_, reconstruction_, {}));
  }

  SyntheticCapture capture_;
  MapOptions options_;
  MappingLog log_;
  std::optional<Problem> problem_;
  Reconstruction reconstruction_;
  Tracks tracks_;
};
RUN_ON(MapperSteps, get_backend_devices());

// Without an adjustment, the poses have the errors of two-view estimates: a few tenths of a degree for each step.
constexpr double max_unadjusted_error_deg = 2;

TEST_P(MapperSteps, GlobalEstimatesNeedNoAdjustment) {
  make_orbit_problem(16, 5);
  average_rotations(*problem_, reconstruction_);
  estimate_positions(*problem_, tracks_, reconstruction_);
  EXPECT_EQ(reconstruction_.count_registered_images(), 16);
  EXPECT_LT(compute_pose_error(), max_unadjusted_error_deg);
}

TEST_P(MapperSteps, RegistrationGrowsAModelFromAPair) {
  make_orbit_problem(12, 3);
  ASSERT_TRUE(initialize_from_pair(*problem_, reconstruction_));
  EXPECT_EQ(register_images(*problem_, tracks_, 100, reconstruction_), 10);
  EXPECT_LT(compute_pose_error(), max_unadjusted_error_deg);
}

TEST_P(MapperSteps, MergingRecoversTheSimilarityBetweenModels) {
  make_orbit_problem(12, 3);
  set_true_poses();
  Reconstruction other = reconstruction_;
  const Similarity transform{{1, 2, 3}, {0, 0, 0}, Rotation::from_vector({1, -1, 0.5}), 7};
  for (int i = 0; i < 6; ++i) {
    other.poses[i] = transform.transform_camera(*std::exchange(reconstruction_.poses[i], std::nullopt));
    other.poses[6 + i].reset();
  }
  Model model = make_model(*problem_, other, triangulate_matches(*problem_, other));
  const Tracks points = triangulate_matches(*problem_, reconstruction_);
  Reconstruction merged = reconstruction_;
  ASSERT_TRUE(merge_model(*problem_, points, model, merged));
  for (SparsePoint& point : model.points) point.position = sample_normal_vector(7);
  EXPECT_FALSE(merge_model(*problem_, points, model, reconstruction_));
  reconstruction_ = merged;
  EXPECT_EQ(reconstruction_.count_registered_images(), 12);
  EXPECT_LT(compute_pose_error(), 0.3);
}

TEST_P(MapperSteps, PruningRemovesAnImageWhoseDistanceIsUndetermined) {
  make_orbit_problem(8, 2);
  // The first image keeps only matches that no third image shares.
  std::erase_if(capture_.graph.pairs,
                [](const TwoViewGeometry& geometry) { return geometry.pair.first == 0 && geometry.pair.second > 1; });
  for (TwoViewGeometry& geometry : capture_.graph.pairs) {
    if (geometry.pair.first == 0)
      std::erase_if(geometry.inliers, [](FeatureMatch match) { return match.second % 2 == 0; });
    if (geometry.pair.first == 1)
      std::erase_if(geometry.inliers, [](FeatureMatch match) { return match.first % 2 == 1; });
  }
  rebuild_problem();
  set_true_poses();
  EXPECT_EQ(prune_images(*problem_, triangulate_matches(*problem_, reconstruction_), 4, reconstruction_), 1);
  EXPECT_FALSE(reconstruction_.poses[0]);
  EXPECT_EQ(reconstruction_.reasons[0], UnregisteredReason::too_few_points);
}

TEST_P(MapperSteps, PruningRemovesADistantImage) {
  make_orbit_problem(12, 3);
  set_true_poses();
  reconstruction_.poses[3]->translation.z += 500;
  EXPECT_EQ(prune_images(*problem_, triangulate_matches(*problem_, reconstruction_), 4, reconstruction_), 1);
  EXPECT_EQ(reconstruction_.reasons[3], UnregisteredReason::outlier_position);
}

TEST_P(MapperSteps, ExtensionRestoresUnmatchedObservations) {
  make_orbit_problem(8, 2);
  set_true_poses();
  const Tracks points = triangulate_matches(*problem_, reconstruction_);
  Tracks shortened;
  std::size_t expected_count = 0;
  for (int i = 0; i < points.size(); ++i) {
    if (points[i].size() != 4) continue;
    shortened.elements.append_range(points[i].first(3));
    shortened.finish_track();
    shortened.positions.push_back(points.positions[i]);
    ++expected_count;
  }
  ASSERT_GT(expected_count, 30);
  const Tracks extended =
      triangulate_tracks(*problem_, reconstruction_, extend_tracks(*problem_, reconstruction_, shortened), 2);
  // A strong slant changes the shape of the other keypoints beyond the tolerance.
  EXPECT_GT(extended.elements.size(), shortened.elements.size() + expected_count / 2);
  EXPECT_EQ(extended.size(), shortened.size());
}

TEST_P(MapperSteps, BlockSystemSolvesChainsAndWellConnectedGraphs) {
  constexpr int node_count = 1000;
  // A chain is factorized, and random edges make conjugate gradients cheaper.
  for (const int random_edge_count : {0, 3}) {
    std::vector<std::vector<int>> columns(node_count, {0});
    for (int i = 1; i < node_count; ++i) {
      columns[i] = {i - 1, i};
      for (int edge = 0; edge < random_edge_count; ++edge) columns[i].push_back(static_cast<int>(sample_uniform(0, i)));
      std::ranges::sort(columns[i]);
      columns[i].erase(std::ranges::unique(columns[i]).begin(), columns[i].end());
    }
    BlockSystem system(get_context(), columns);
    std::vector<Vec3d> expected(node_count), rhs(node_count);
    for (int i = 0; i < node_count; ++i) {
      expected[i] = sample_normal_vector(1);
      system.clear_row(i);
      for (const int j : std::span(columns[i]).first(columns[i].size() - 1)) {
        const Mat3d weight = make_projector(normalized(sample_normal_vector(1)), 0.5);
        system.get_block(i, j) = -1. * weight;
        for (const int node : {i, j}) system.get_block(node, node) = system.get_block(node, node) + weight;
        rhs[i] = rhs[i] + weight * (expected[i] - expected[j]);
        rhs[j] = rhs[j] - weight * (expected[i] - expected[j]);
      }
    }
    const std::vector<Vec3d> actual = system.solve(rhs);
    // Conjugate gradients stop at a relative residual of 1e-3.
    for (int i = 0; i < node_count; ++i) ASSERT_LT(norm(actual[i] - actual[0] - expected[i] + expected[0]), 0.03);
  }
}

TEST_P(MapperSteps, TwoLevelCgFindsTheSmoothModesOfALongChain) {
  // Block Jacobi alone would need a step for each node, which is eight times the limit.
  constexpr int node_count = 4000;
  std::vector<std::vector<int>> columns{{0}};
  for (int i = 1; i < node_count; ++i) columns.push_back({i - 1, i});
  BlockMatrix matrix(columns);
  const auto get_expected = [](int node) { return Vec3d{1. * node / node_count, std::sin(1e-3 * node), 0}; };
  std::vector<Vec3d> rhs(node_count);
  for (int i = 1; i < node_count; ++i) {
    const Mat3d weight = make_projector(normalized(sample_normal_vector(1)), 0.5);
    matrix.get_block(i, i - 1) = -1. * weight;
    for (const int node : {i - 1, i}) matrix.get_block(node, node) = matrix.get_block(node, node) + weight;
    rhs[i] = weight * (get_expected(i) - get_expected(i - 1));
    rhs[i - 1] = rhs[i - 1] - rhs[i];
  }
  const std::vector<Vec3d> actual = TwoLevelCg(get_context().threads(), matrix).solve(rhs, {});
  // Conjugate gradients stop at a relative residual of 1e-3.
  for (int i = 0; i < node_count; ++i) ASSERT_LT(norm(actual[i] - actual[0] - get_expected(i)), 0.01);
}

class CoarseLevel : public DeviceTest, protected BundleGenerator {};
RUN_ON(CoarseLevel, get_all_devices());

TEST_P(CoarseLevel, StraightensALongCorridor) {
  constexpr int image_count = 200;
  const Bundle truth = make_corridor_bundle(image_count, 8);
  // The corridor is bent into an arc, which barely changes any residual. Its first two frames fix the gauge.
  Bundle bundle = truth;
  const auto get_bend = [](double x) {
    constexpr double radius = 100'000;
    const double angle = max(x - 2, 0.) / radius;
    const Pose turn{Rotation::from_vector({0, 0, angle}),
                    {radius * (std::sin(angle) - angle), radius * (1 - std::cos(angle)), 0}};
    return Pose{{}, {x, 0, 0}} * turn * Pose{{}, {-x, 0, 0}};
  };
  for (BundlePose& frame : bundle.frames) frame.pose = frame.pose * get_bend(frame.pose.centre().x).inverse();
  for (Vec3d& point : bundle.points) point = get_bend(point.x) * point;
  bundle.frames[0].constant = bundle.frames[1].constant = bundle.cameras[0].constant = true;
  const auto compute_remaining_fraction = [&](bool uses_coarse_space) {
    Bundle solution = bundle;
    static_cast<BundleState&>(solution) =
        sparse::minimize_cost(get_context(), bundle, bundle, bundle.observations, {},
                              {.max_iterations = 20, .linear_solver = LinearSolver::conjugate_gradients}, Timer(),
                              {.starts_near_minimum = true, .uses_coarse_space = uses_coarse_space})
            .value()
            .state;
    return compute_max_center_error(solution, truth) / compute_max_center_error(bundle, truth);
  };
  // The rate of convergence depends on rounding: after 20 iterations, 2 to 11% of the bend remains, by instruction set.
  EXPECT_LT(compute_remaining_fraction(true), 0.3);
  EXPECT_GT(compute_remaining_fraction(false), 0.6);
}

class IntrinsicsPriors : public DeviceTest, protected BundleGenerator {};
RUN_ON(IntrinsicsPriors, get_all_devices());

TEST_P(IntrinsicsPriors, GiveTheMinimumOfTheTotalCost) {
  Bundle bundle = make_orbit_bundle(std::vector(6, make_radial_camera()), 100);
  project_observations(bundle, 0);
  for (BundleImage& image : bundle.images) image.camera = 0;
  const std::vector<double> truth = bundle.cameras[0].parameters;
  // The priors pull f and cx away from the truth, cy is constant, and the distortion is free.
  const sparse::IntrinsicsPrior prior{{truth[0] + 20, truth[1] + 5}, {0.5, 2}, 0b100};
  const auto compute_total_cost = [&](const Bundle& state) {
    const std::vector<double>& p = state.cameras[0].parameters;
    return compute_reference_cost(state) +
           (0.5 * square(p[0] - prior.means[0]) + 2 * square(p[1] - prior.means[1])) / 2;
  };
  for (const LinearSolver solver : {LinearSolver::cholesky, LinearSolver::conjugate_gradients}) {
    const auto result = sparse::minimize_cost(get_context(), bundle, bundle, bundle.observations, {},
                                              {.refine_principal_point = true, .linear_solver = solver}, Timer(),
                                              {.camera_priors = std::vector(bundle.cameras.size(), prior)});
    Bundle solution = bundle;
    static_cast<BundleState&>(solution) = result.value().state;
    const double cost = compute_total_cost(solution);
    EXPECT_NEAR(result->trace.back().cost, cost, 1e-4 * cost);
    EXPECT_EQ(solution.cameras[0].parameters[2], truth[2]);
    for (const int parameter : {0, 1}) {
      for (const double step : {-1e-3, 1e-3}) {
        Bundle neighbor = solution;
        neighbor.cameras[0].parameters[parameter] += step;
        EXPECT_GT(compute_total_cost(neighbor), cost);
      }
    }
  }
}

}  // namespace
}  // namespace rayknit::mapping
