#include "rayknit/bundle/anchored/forks.h"

#include <map>

#include "support/anchored.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit {
namespace {

using anchored::similarity_size;

/// A dense scene whose poses may be similarity transforms, with terms between pairs of frames.
struct ForkScene : AnchoredScene {
  explicit ForkScene(const Shape& scene_shape) : AnchoredScene(scene_shape), scales(shape.frame_count, 1.f) {
    perturb();
  }

  /// Adds a term with a random Jacobian J and error e. Its normal equations are J^T J and J^T e.
  void add_pair_term(int first, int second, RandomGenerator& generator) {
    pair_frames[0].push_back(first);
    pair_frames[1].push_back(second);
    float rows[similarity_size][2 * similarity_size + 1];
    for (auto& row : rows) std::ranges::generate(row, [&] { return generator.next_signed_float(2); });
    const auto multiply_columns = [&](int a, int b) {
      float sum = 0;
      for (const auto& row : rows) sum += row[a] * row[b];
      return sum;
    };
    for (int i = 0; i < 2 * similarity_size; ++i) {
      pair_gradients[i / similarity_size].push_back(0.02f * multiply_columns(i, 2 * similarity_size));
      for (int j = 0; j < 2 * similarity_size; ++j)
        pair_hessians[i / similarity_size * 2 + j / similarity_size].push_back(multiply_columns(i, j));
    }
  }

  [[nodiscard]] int get_pixel_count() const { return shape.height * shape.width; }

  /// Returns a problem with new device arrays.
  DenseProblem upload(const Context& context) {
    host_indices = make_indices(hosts, "hosts");
    target_indices = make_indices(targets, "targets");
    DenseProblem problem{{poses.upload(context), intrinsics.upload(context), host_indices.upload(context),
                          target_indices.upload(context)},
                         disparities.upload(context),
                         positions.upload(context),
                         weights.upload(context)};
    if (has_prior) problem.prior = prior.upload(context);
    return problem;
  }

  void download() {
    poses.download();
    intrinsics.download();
    disparities.download();
  }

  std::vector<float> scales;
  std::array<std::vector<std::int64_t>, 2> pair_frames;
  std::array<std::vector<float>, 4> pair_hessians;
  std::array<std::vector<float>, 2> pair_gradients;
  TestArray<std::int64_t, 1> host_indices{{0}};
  TestArray<std::int64_t, 1> target_indices{{0}};
};

/// One step of MegaSaM or HI-SLAM2 in double precision, with finite differences and a dense reduced system. Its
/// unknowns are seven for each frame, and then the focal length.
class ForkReference {
 public:
  enum class Damping { before_elimination, after_elimination };

  ForkReference(const ForkScene& scene, const AnchoredOptions& options)
      : curvatures(scene.disparities.get_values().size()),
        gradients(curvatures.size()),
        scene_(scene),
        options_(options),
        size_(similarity_size * scene.shape.frame_count + 1),
        system_(size_, std::vector<double>(size_ + 1)),
        couplings_(curvatures.size()) {
    for (std::size_t edge = 0; edge < scene.hosts.size(); ++edge) {
      for (int pixel = 0; pixel < scene.get_pixel_count(); ++pixel) add_observation(edge, pixel);
    }
    for (std::size_t pair = 0; pair < scene.pair_frames[0].size(); ++pair) add_pair_term(pair);
  }

  void solve(Damping damping) {
    if (damping == Damping::before_elimination) apply_damping();
    eliminate_disparities();
    if (damping == Damping::after_elimination) apply_damping();
    for (int i = 0; i < size_; ++i) {
      for (int row = 0; row < size_; ++row) {
        const double factor = row != i ? system_[row][i] / system_[i][i] : 0;
        for (int j = i; factor != 0 && j <= size_; ++j) system_[row][j] -= factor * system_[i][j];
      }
    }
    for (int i = 0; i < size_; ++i) steps.push_back(system_[i][size_] / system_[i][i]);
    for (std::size_t point = 0; point < curvatures.size(); ++point) {
      double gradient = gradients[point];
      // DROID-SLAM omits the first free pose's step.
      for (const auto& [i, value] : couplings_[point])
        gradient -= i / similarity_size != options_.free_poses.first ? value * steps[i] : 0;
      disparity_steps.push_back(gradient / curvatures[point]);
    }
  }

  std::vector<double> curvatures;
  std::vector<double> gradients;
  std::vector<double> steps;
  std::vector<double> disparity_steps;

 private:
  /// Perturbations of the host's pose, the target's pose, the focal lengths in units of 2 cx, and the disparity.
  using Perturbation = std::array<double, 14>;

  /// Returns x and y in the target, and the ratio of the depths.
  [[nodiscard]] Vec3d project(std::size_t edge, int pixel, const Perturbation& perturbation) const {
    const std::int64_t host = scene_.hosts[edge];
    const std::int64_t target = scene_.targets[edge];
    const auto perturb_pose = [&](std::int64_t frame, const double* twist) {
      return Pose{Rotation::from_vector({twist[3], twist[4], twist[5]}), {twist[0], twist[1], twist[2]}} *
             get_pose(scene_.poses, frame);
    };
    const Pose host_pose = perturb_pose(host, perturbation.data());
    const Pose target_pose = perturb_pose(target, &perturbation[6]);
    const float* k = &scene_.intrinsics(0);
    const double fx = k[0] + 2 * k[2] * perturbation[12];
    const double fy = k[1] + 2 * k[2] * perturbation[12];
    const int row = pixel / scene_.shape.width;
    const double disparity = scene_.disparities(host, 0, pixel) + perturbation[13];
    const Vec3d in_host =
        1 / disparity * Vec3d{(pixel % scene_.shape.width - double{k[2]}) / fx, (row - double{k[3]}) / fy, 1};
    const Vec3d in_world =
        1. / scene_.scales[host] * (host_pose.rotation.inverse() * (in_host - host_pose.translation));
    const Vec3d p = double{scene_.scales[target]} * (target_pose.rotation * in_world) + target_pose.translation;
    return {fx * p.x / p.z + k[2], fy * p.y / p.z + k[3], p.z * disparity};
  }

  [[nodiscard]] Vec3d differentiate(std::size_t edge, int pixel, int variable) const {
    constexpr double step = 1e-5;
    Perturbation forward{};
    Perturbation backward{};
    backward[variable] = -(forward[variable] = step);
    return 0.5 / step * (project(edge, pixel, forward) - project(edge, pixel, backward));
  }

  void add_observation(std::size_t edge, int pixel) {
    const std::int64_t host = scene_.hosts[edge];
    const std::int64_t target = scene_.targets[edge];
    const Vec3d predicted = project(edge, pixel, {});
    if (host == target || predicted.z < options_.min_depth_ratio) return;
    std::vector<std::pair<int, Vec3d>> columns;
    for (int i = 0; i < 12; ++i) {
      const std::int64_t frame = i < 6 ? host : target;
      // HI-SLAM2's derivative with respect to the host's rotation has this factor.
      const double factor = i / 3 == 1 ? double{scene_.scales[target]} / scene_.scales[host] : 1;
      if (options_.free_poses.contains(frame))
        columns.emplace_back(similarity_size * frame + i % 6, factor * differentiate(edge, pixel, i));
    }
    if (options_.refine_focal_length) columns.emplace_back(size_ - 1, differentiate(edge, pixel, 12));
    const auto multiply = [&](Vec3d a, Vec3d b) {
      return options_.weight_scale *
             (scene_.weights(edge, 0, 0, pixel) * a.x * b.x + scene_.weights(edge, 1, 0, pixel) * a.y * b.y);
    };
    const Vec3d error = Vec3d{scene_.positions(edge, 0, 0, pixel), scene_.positions(edge, 1, 0, pixel), 0} - predicted;
    const Vec3d disparity_column = differentiate(edge, pixel, 13);
    const std::int64_t point = host * scene_.get_pixel_count() + pixel;
    for (const auto& [i, column] : columns) {
      for (const auto& [j, other] : columns) system_[i][j] += multiply(column, other);
      system_[i][size_] += multiply(column, error);
      couplings_[point][i] += multiply(column, disparity_column);
    }
    curvatures[point] += multiply(disparity_column, disparity_column);
    gradients[point] += multiply(disparity_column, error);
  }

  void add_pair_term(std::size_t pair) {
    constexpr int n = similarity_size;
    const auto get_frame = [&](int i) { return scene_.pair_frames[i / n][pair]; };
    for (int i = 0; i < 2 * n; ++i) {
      if (!options_.free_poses.contains(get_frame(i))) continue;
      std::vector<double>& row = system_[n * get_frame(i) + i % n];
      row[size_] += scene_.pair_gradients[i / n][n * pair + i % n];
      for (int j = 0; j < 2 * n; ++j) {
        if (options_.free_poses.contains(get_frame(j)))
          row[n * get_frame(j) + j % n] += scene_.pair_hessians[i / n * 2 + j / n][(n * pair + i % n) * n + j % n];
      }
    }
  }

  void apply_damping() {
    for (int i = 0; i < size_; ++i)
      system_[i][i] += options_.relative_damping * system_[i][i] + options_.absolute_damping;
  }

  void eliminate_disparities() {
    for (std::size_t point = 0; point < curvatures.size(); ++point) {
      const double prior = scene_.has_prior ? scene_.prior.get_values()[point] : 0;
      curvatures[point] += prior > 0 ? options_.prior_weight : options_.disparity_damping;
      if (prior > 0) gradients[point] += options_.prior_weight * (prior - scene_.disparities.get_values()[point]);
      for (const auto& [i, a] : couplings_[point]) {
        for (const auto& [j, b] : couplings_[point]) system_[i][j] -= a * b / curvatures[point];
        system_[i][size_] -= a * gradients[point] / curvatures[point];
      }
    }
  }

  const ForkScene& scene_;
  const AnchoredOptions& options_;
  int size_;
  /// The matrix, with the right-hand side as its last column.
  std::vector<std::vector<double>> system_;
  std::vector<std::map<int, double>> couplings_;
};

/// Covers float sums in a system with a condition number of about 1e4.
constexpr double max_fork_step_error = 3e-5;

/// The damping is strong, so that applying it at the wrong stage or in the wrong unit exceeds the error bound.
AnchoredOptions make_fork_options(int frame_count) {
  return {.iterations = 1,
          .free_poses = {1, frame_count},
          .relative_damping = 0.01f,
          .absolute_damping = 2,
          .disparity_damping = 0.5f,
          .prior_weight = 3,
          .weight_scale = 0.5f,
          .min_disparity = -INFINITY,
          .final_cost = false,
          .quirks = Quirks::droid};
}

void add_disparity_steps(ForkScene& scene, const ForkReference& reference) {
  std::vector<float>& disparities = scene.disparities.get_values();
  for (std::size_t i = 0; i < disparities.size(); ++i)
    disparities[i] += static_cast<float>(reference.disparity_steps[i]);
}

/// Returns the step of the focal length.
double apply_megasam_step(ForkScene& scene, const AnchoredOptions& options) {
  ForkReference reference(scene, options);
  reference.solve(ForkReference::Damping::before_elimination);
  for (int i = 0; i < scene.shape.frame_count; ++i) {
    const double* x = &reference.steps[similarity_size * i];
    const View<float, 2> row = view_of(&scene.poses(i), {1, 7});
    FramePose::read(row, 0).apply_twist({x[0], x[1], x[2]}, {x[3], x[4], x[5]}).write(row, 0);
  }
  float* k = &scene.intrinsics(0);
  const double factor = 1 + 2 * k[2] * reference.steps.back() / k[0];
  k[0] = static_cast<float>(factor * k[0]);
  k[1] = static_cast<float>(factor * k[1]);
  add_disparity_steps(scene, reference);
  return reference.steps.back();
}

ForkScene make_similarity_scene(const AnchoredScene::Shape& shape) {
  ForkScene scene(shape);
  RandomGenerator generator;
  for (float& scale : scene.scales) scale = static_cast<float>(generator(0.9, 1.1));
  const int last = shape.frame_count - 1;
  for (int i = 0; i < last; ++i) scene.add_pair_term(i % 2 == 0 ? i : i + 1, i % 2 == 0 ? i + 1 : i, generator);
  // These are a repeated loop edge between frames without a dense edge, and a term within one frame.
  for (const int second : {1, 1, last}) scene.add_pair_term(last, second, generator);
  return scene;
}

/// Updates the disparities of `scene`, and returns the steps of all poses.
std::vector<float> run_similarity_step(const Context& context, ForkScene& scene, const AnchoredOptions& options) {
  const std::int64_t pair_count = std::ssize(scene.pair_frames[0]);
  TestArray<float, 2> poses({scene.shape.frame_count, 8}, "poses");
  for (int i = 0; i < scene.shape.frame_count; ++i) *std::copy_n(&scene.poses(i), 7, &poses(i)) = scene.scales[i];
  const std::vector<float> initial_poses = poses.get_values();
  TestArray<float, 3> hessians({4 * pair_count, similarity_size, similarity_size});
  TestArray<float, 2> gradients({2 * pair_count, similarity_size});
  for (int i = 0; i < 4 && pair_count > 0; ++i) std::ranges::copy(scene.pair_hessians[i], &hessians(i * pair_count));
  for (int i = 0; i < 2 && pair_count > 0; ++i) std::ranges::copy(scene.pair_gradients[i], &gradients(i * pair_count));
  auto first = make_indices(scene.pair_frames[0], "first");
  auto second = make_indices(scene.pair_frames[1], "second");
  TestArray<float, 2> steps({scene.shape.frame_count, similarity_size});
  DenseProblem problem = scene.upload(context);
  problem.poses = poses.upload(context);
  problem.pose_steps = view_of(&steps.upload(context)(options.free_poses.first),
                               {*options.free_poses.end - options.free_poses.first, similarity_size});
  const anchored::PairTerms terms{first.upload(context), second.upload(context), hessians.upload(context),
                                  gradients.upload(context)};
  EXPECT_FALSE(anchored::compute_similarity_step(context, problem, terms, options).failed_step);
  EXPECT_EQ(poses.download(), initial_poses);
  scene.download();
  return steps.download();
}

class AnchoredForks : public DeviceTest {
 protected:
  void expect_similarity_step(const ForkScene& initial, const AnchoredOptions& options) const {
    SCOPED_TRACE(testing::Message() << initial.shape.frame_count << " frames");
    ForkReference reference(initial, options);
    reference.solve(ForkReference::Damping::after_elimination);
    reference.steps.pop_back();
    ForkScene expected = initial;
    add_disparity_steps(expected, reference);
    ASSERT_GT(expected.compute_distance(initial), 5e-3);
    ForkScene scene = initial;
    EXPECT_LT(compute_max_difference(run_similarity_step(get_context(), scene, options), reference.steps),
              max_fork_step_error);
    EXPECT_LT(scene.compute_distance(expected), max_fork_step_error);
  }
};

TEST_P(AnchoredForks, MegaSamMatchesReferenceStep) {
  // The first count takes the sliding-window path, and the second the sparse path.
  for (const int frame_count : {5, 34}) {
    for (const bool refines_focal_length : {false, true}) {
      SCOPED_TRACE(testing::Message() << frame_count << " frames, refine_focal_length = " << refines_focal_length);
      AnchoredOptions options = make_fork_options(frame_count);
      options.refine_focal_length = refines_focal_length;
      ForkScene scene({.frame_count = frame_count, .height = 3});
      scene.has_prior = true;
      scene.intrinsics(0, 0) *= 1.1f;
      ForkScene expected = scene;
      const double expected_focal_step = apply_megasam_step(expected, options);
      ASSERT_EQ(std::abs(expected_focal_step) > 5e-3, refines_focal_length);
      TestArray<float, 1> focal_step({1});
      anchored::adjust_with_megasam_quirks(get_context(), scene.upload(get_context()), options,
                                           focal_step.upload(get_context()));
      scene.download();
      EXPECT_LT(scene.compute_distance(expected), max_fork_step_error);
      EXPECT_NEAR(focal_step.download()[0], expected_focal_step, max_fork_step_error);
    }
  }
}

TEST_P(AnchoredForks, MegaSamContinuesFromClampedCopyOfDisparities) {
  AnchoredOptions options = make_fork_options(4);
  options.refine_focal_length = true;
  ForkScene scene({.frame_count = 4, .height = 9, .width = 15});
  // The first step moves these disparities beyond the limits of the copy.
  scene.has_prior = true;
  scene.prior(1, 2, 3) = 200;
  scene.prior(2, 4, 5) = 0;
  scene.disparities(2, 4, 5) = -5;
  ForkScene expected = scene;
  apply_megasam_step(expected, options);
  const std::vector<float> first_disparities = expected.disparities.get_values();
  ASSERT_GT(std::ranges::max(first_disparities), 10);
  ASSERT_LT(std::ranges::min(first_disparities), 0);
  for (options.iterations = 1; options.iterations < 3; ++options.iterations) {
    for (float& disparity : expected.disparities.get_values()) disparity = std::clamp(disparity, 1e-6f, 10.f);
    apply_megasam_step(expected, options);
  }
  expected.disparities.get_values() = first_disparities;
  anchored::adjust_with_megasam_quirks(get_context(), scene.upload(get_context()), options, {});
  scene.download();
  // The largest disparity is over ten times those of the other tests, and so is its rounding error.
  EXPECT_LT(scene.compute_distance(expected), 10 * max_fork_step_error);
}

TEST_P(AnchoredForks, SimilarityStepMatchesReference) {
  expect_similarity_step(make_similarity_scene({.frame_count = 3, .height = 19, .width = 29}), make_fork_options(3));
  expect_similarity_step(make_similarity_scene({.frame_count = 40, .height = 3, .edge_radius = 1}),
                         make_fork_options(40));
  // Frames before and after the window are fixed, and so are the terms' parts that depend on them.
  AnchoredOptions options = make_fork_options(9);
  options.free_poses = {2, 8};
  expect_similarity_step(make_similarity_scene({.frame_count = 9, .has_repeated_edges = true}), options);
  // Without terms, no scale changes.
  expect_similarity_step(ForkScene({.frame_count = 9}), options);
  options.free_poses = {2, 2};
  expect_similarity_step(make_similarity_scene({.frame_count = 4}), options);
}

TEST_P(AnchoredForks, SimilarityStepIsIdenticalForAnyThreadCount) {
  const Context single_threaded = make_context({.threads = 1});
  const Context multi_threaded = make_context({.threads = 3});
  ForkScene first = make_similarity_scene({.frame_count = 20});
  // These terms are enough for several threads, which then add to the same blocks.
  RandomGenerator generator;
  for (int i = 0; i < 800; ++i) first.add_pair_term(i % 20, i % 7, generator);
  ForkScene second = first;
  EXPECT_EQ(run_similarity_step(single_threaded, first, make_fork_options(20)),
            run_similarity_step(multi_threaded, second, make_fork_options(20)));
  EXPECT_EQ(first.compute_distance(second), 0);
}

TEST_P(AnchoredForks, LinearizesDisparitiesOfEachHost) {
  ForkScene scene({.frame_count = 4, .height = 19, .width = 29, .has_repeated_edges = true});
  // Frame 1 is no longer a host, and frame 0 gets an edge to itself.
  std::ranges::replace(scene.hosts, 1, 0);
  AnchoredOptions options = make_fork_options(1);
  ForkReference reference(scene, options);
  TestArray<float, 3> curvatures({4, 19, 29});
  TestArray<float, 3> gradients({4, 19, 29});
  const ForkScene initial = scene;
  EXPECT_EQ(anchored::linearize_disparities(get_context(), scene.upload(get_context()), options,
                                            curvatures.upload(get_context()), gradients.upload(get_context())),
            3);
  const auto compute_relative_error = [&](const std::vector<float>& actual, std::vector<double> expected) {
    const auto second_row = expected.begin() + scene.get_pixel_count();
    std::rotate(second_row, second_row + scene.get_pixel_count(), expected.end());
    return compute_max_difference(actual, expected) / std::ranges::max(expected);
  };
  // The bound is a few float roundings of a pixel position, relative to an error of about one pixel.
  EXPECT_LT(compute_relative_error(curvatures.download(), reference.curvatures), 5e-6);
  EXPECT_LT(compute_relative_error(gradients.download(), reference.gradients), 5e-6);
  scene.download();
  EXPECT_EQ(scene.compute_distance(initial), 0);
}

RUN_ON(AnchoredForks, get_all_devices());

}  // namespace
}  // namespace rayknit
