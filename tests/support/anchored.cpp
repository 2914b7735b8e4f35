#include "support/anchored.h"

#include <Eigen/Cholesky>
#include <numeric>

#include "rayknit/geometry/camera.h"

namespace rayknit {
namespace {

/// Computes the exponential map by scaling and squaring, independently of the solver's closed form.
Pose compute_exponential(const double* twist) {
  constexpr int doubling_count = 24;
  constexpr double scale = 1. / (1 << doubling_count);
  Pose pose{Rotation::from_vector(scale * Vec3d{twist[3], twist[4], twist[5]}),
            scale * Vec3d{twist[0], twist[1], twist[2]}};
  for (int i = 0; i < doubling_count; ++i) {
    pose = pose * pose;
    pose.rotation = Rotation::from_vector(pose.rotation.vector());
  }
  return pose;
}

/// Perturbations of the host's pose, the target's pose, the six shared intrinsics, the logarithms of the host's and the
/// target's focal length, and the disparity.
using Perturbation = std::array<double, 21>;
constexpr int first_shared_parameter = 12, first_frame_focal = 18, disparity_parameter = 20;

/// `changes` has the changes of the shared intrinsics.
Camera get_camera(const AnchoredScene& scene, std::int64_t frame, const double* changes, double log_zoom) {
  const float* row = &scene.intrinsics(scene.shape.intrinsics_per_frame ? frame : 0);
  return {CameraModel::opencv,
          0,
          0,
          {row[0] * std::exp(changes[0] + log_zoom), row[1] * std::exp(changes[1] + log_zoom), row[2] + changes[2],
           row[3] + changes[3], scene.distortion(0) + changes[4], scene.distortion(1) + changes[5], 0, 0}};
}

Vec3d unproject_pixel(const Camera& camera, Vec2d pixel) {
  const Vec3d distorted = camera.paraxial().ray(pixel);
  const double k1 = camera.parameters[4], k2 = camera.parameters[5];
  double scale = 1;
  for (int iteration = 0; iteration < 30 && (k1 != 0 || k2 != 0); ++iteration) {
    const double s = scale * scale * (distorted.x * distorted.x + distorted.y * distorted.y);
    if (const double previous = std::exchange(scale, 1 / (1 + s * (k1 + k2 * s))); previous == scale) break;
  }
  return {scale * distorted.x, scale * distorted.y, 1};
}

Vec2d predict_position(const AnchoredScene& scene, std::size_t edge, int y, int x,
                       const Perturbation& perturbation = {}) {
  const std::int64_t host = scene.hosts[edge];
  const std::int64_t target = scene.targets[edge];
  // This parameterization is exact if only one component is perturbed.
  const auto perturb_pose = [&](std::int64_t frame, const double* twist) {
    return Pose{Rotation::from_vector({twist[3], twist[4], twist[5]}), {twist[0], twist[1], twist[2]}} *
           get_pose(scene.poses, frame);
  };
  Pose motion = perturb_pose(target, &perturbation[6]) * perturb_pose(host, perturbation.data()).inverse();
  if (host == target) {
    const auto [q, t] = scene.shape.second_from_first.value_or(FramePose{});
    motion = {{q.w, cast<double>(q.axis)}, cast<double>(t)};
  }
  const double* changes = &perturbation[first_shared_parameter];
  const Vec3d ray =
      unproject_pixel(get_camera(scene, host, changes, perturbation[first_frame_focal]), {1. * x, 1. * y});
  const Vec3d point = motion * (1 / (scene.disparities(host, y, x) + perturbation[disparity_parameter]) * ray);
  return get_camera(scene, target, changes, perturbation[first_frame_focal + 1]).project(point).value();
}

SharedIntrinsics get_shared_intrinsics(const AnchoredOptions& options) {
  return options.shared_intrinsics.value_or(SharedIntrinsics{{options.refine_focal_length ? 1.f : 0.f}});
}

/// Returns the changes of the shared intrinsics for the six values of `step`.
std::array<double, 6> scale_shared_step(const SharedIntrinsics& shared, const double* step) {
  std::array<double, 6> changes{};
  for (int i = 0; i < 6; ++i) changes[i] = shared.step_scales[i] * step[i];
  if (shared.step_scales[1] == 0) changes[1] = changes[0];
  return changes;
}

/// A dense reference solver. Its unknowns are six per frame, two per frame's prior, the shared intrinsics, each frame's
/// focal length if any is free, and then the disparities.
struct ReferenceSolver {
  ReferenceSolver(const AnchoredScene& input_scene, const AnchoredOptions& input_options)
      : scene(input_scene),
        options(input_options),
        frame_count(input_scene.shape.frame_count),
        focal_index(8 * frame_count),
        unknown_count(focal_index + 6 + (input_options.free_focal_lengths ? frame_count : 0)),
        point_count(static_cast<int>(input_scene.disparities.get_values().size())),
        matrix(Eigen::MatrixXd::Zero(unknown_count, unknown_count)),
        coupling(Eigen::MatrixXd::Zero(unknown_count, point_count)),
        curvature(Eigen::VectorXd::Constant(point_count, input_options.disparity_damping)),
        gradient(Eigen::VectorXd::Zero(unknown_count + point_count)) {}

  using Terms = std::vector<std::pair<int, double>>;

  void add_row(const Terms& terms, int point, double disparity_derivative, double weight, double error) {
    if (!options.free_disparities.contains(point / (point_count / frame_count))) disparity_derivative = 0;
    for (const auto& [i, a] : terms) {
      for (const auto& [j, b] : terms) matrix(i, j) += weight * a * b;
      coupling(i, point) += weight * a * disparity_derivative;
      gradient[i] += weight * a * error;
    }
    curvature[point] += weight * square(disparity_derivative);
    gradient[unknown_count + point] += weight * disparity_derivative * error;
  }

  /// Returns the unknown of a parameter of Perturbation, or -1 if that is fixed or the disparity.
  [[nodiscard]] int get_unknown(std::size_t edge, int parameter) const {
    const bool is_host = parameter < 6 || parameter == first_frame_focal;
    const auto frame = static_cast<int>(is_host ? scene.hosts[edge] : scene.targets[edge]);
    if (parameter < first_shared_parameter) return options.free_poses.contains(frame) ? 6 * frame + parameter % 6 : -1;
    if (const int i = parameter - first_shared_parameter; i < 6)
      return shared.step_scales[i] != 0 ? focal_index + i : -1;
    const bool is_free = parameter != disparity_parameter && options.free_poses.contains(frame) &&
                         options.free_focal_lengths && options.free_focal_lengths->contains(frame);
    return is_free ? focal_index + 6 + frame : -1;
  }

  void add_intrinsics_prior() {
    const std::array<double, 6> unchanged{};
    std::vector<double> values = get_camera(scene, 0, unchanged.data(), 0).parameters;
    for (int i = 0; i < 6; ++i) {
      const double error = shared.prior_means[i] - (i < 2 ? std::log(values[i]) : values[i]);
      const int unknown = i == 1 && shared.step_scales[1] == 0 ? 0 : i;
      add_row({{focal_index + unknown, shared.step_scales[unknown]}}, 0, 0, shared.prior_weights[i], error);
      cost += shared.prior_weights[i] * square(error) / 2;
    }
  }

  void add_observation(std::size_t edge, int y, int x) {
    const Vec2d predicted = predict_position(scene, edge, y, x);
    const Vec2d error{scene.positions(edge, 0, y, x) - predicted.x, scene.positions(edge, 1, y, x) - predicted.y};
    const Vec2d weight{scene.weights(edge, 0, y, x), scene.weights(edge, 1, y, x)};
    const auto robust =
        evaluate_loss(options.loss, options.loss_scale_px, weight.x * square(error.x) + weight.y * square(error.y));
    cost += options.weight_scale * robust.value / 2;
    std::array<Terms, 2> terms;
    Vec2d derivative{0, 0};
    for (int i = 0; i <= disparity_parameter; ++i) {
      const int unknown = get_unknown(edge, i);
      if (unknown < 0 && i != disparity_parameter) continue;
      constexpr double step = 1e-5;
      Perturbation forward{};
      Perturbation backward{};
      backward[i] = -(forward[i] = step);
      for (Perturbation* perturbation : {&forward, &backward}) {
        double* values = &(*perturbation)[first_shared_parameter];
        std::ranges::copy(scale_shared_step(shared, values), values);
      }
      const Vec2d after = predict_position(scene, edge, y, x, forward);
      const Vec2d before = predict_position(scene, edge, y, x, backward);
      derivative = {(after.x - before.x) / (2 * step), (after.y - before.y) / (2 * step)};
      if (unknown < 0) continue;
      terms[0].emplace_back(unknown, derivative.x);
      terms[1].emplace_back(unknown, derivative.y);
    }
    const int point = static_cast<int>(&scene.disparities(scene.hosts[edge], y, x) - &scene.disparities(0));
    add_row(terms[0], point, derivative.x, options.weight_scale * robust.weight * weight.x, error.x);
    add_row(terms[1], point, derivative.y, options.weight_scale * robust.weight * weight.y, error.y);
  }

  void add_prior(int point) {
    const int frame = point / (point_count / frame_count);
    const double prior = scene.prior.get_values()[point];
    if (prior <= 0) return;
    const double expected =
        scene.has_scale_shift ? scene.scale_shift(frame, 0) * prior + scene.scale_shift(frame, 1) : prior;
    const double error = expected - scene.disparities.get_values()[point];
    const int first = 6 * frame_count + 2 * frame;
    add_row(scene.has_scale_shift ? Terms{{first, -prior}, {first + 1, -1}} : Terms{}, point, 1, options.prior_weight,
            error);
    cost += options.prior_weight * square(error) / 2;
  }

  Eigen::VectorXd solve() {
    const Eigen::MatrixXd scaled = coupling * curvature.cwiseInverse().asDiagonal();
    matrix -= scaled * coupling.transpose();
    matrix.diagonal() = (1. + options.relative_damping) * matrix.diagonal().array() + options.absolute_damping;
    Eigen::VectorXd step(gradient.size());
    step.head(unknown_count) = matrix.llt().solve(gradient.head(unknown_count) - scaled * gradient.tail(point_count));
    step.tail(point_count) =
        (gradient.tail(point_count) - coupling.transpose() * step.head(unknown_count)).cwiseQuotient(curvature);
    return step;
  }

  const AnchoredScene& scene;
  const AnchoredOptions& options;
  SharedIntrinsics shared = get_shared_intrinsics(options);
  int frame_count, focal_index, unknown_count, point_count;
  Eigen::MatrixXd matrix, coupling;
  Eigen::VectorXd curvature, gradient;
  double cost = 0;
};

AnchoredSummary adjust_patches(const Context& context, AnchoredScene& scene, const AnchoredFrames& frames,
                               const AnchoredOptions& options, unsigned seed) {
  const int width = scene.shape.width;
  const int pixel_count = scene.shape.height * width;
  const std::int64_t edge_count = std::ssize(scene.hosts) * pixel_count;
  std::vector<int> order(edge_count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(seed));
  TestArray<std::int64_t, 1> hosts({edge_count}, "hosts");
  TestArray<std::int64_t, 1> targets({edge_count}, "targets");
  TestArray<std::int64_t, 1> patch_indices({edge_count}, "patch_of_edge");
  TestArray<float, 2> positions({edge_count, 2});
  TestArray<float, 2> weights({edge_count, 2});
  for (std::int64_t i = 0; i < edge_count; ++i) {
    const int edge = order[i] / pixel_count;
    const int pixel = order[i] % pixel_count;
    hosts(i) = scene.hosts[edge];
    targets(i) = scene.targets[edge];
    patch_indices(i) = hosts(i) * pixel_count + pixel;
    for (int axis = 0; axis < 2; ++axis) {
      positions(i, axis) = scene.positions(edge, axis, 0, pixel);
      weights(i, axis) = scene.weights(edge, axis, 0, pixel);
    }
  }
  std::vector<float>& disparities = scene.disparities.get_values();
  TestArray<float, 4> patches({std::ssize(disparities), 3, 3, 3}, "patches");
  for (int i = 0; i < std::ssize(disparities); ++i) {
    const int row = i % pixel_count / width;
    patches(i, 0, 1, 1) = static_cast<float>(i % width);
    patches(i, 1, 1, 1) = static_cast<float>(row);
    std::fill_n(&patches(i, 2), 9, disparities[i]);
  }
  PatchProblem problem{frames, patches.upload(context), patch_indices.upload(context), positions.upload(context),
                       weights.upload(context)};
  problem.hosts = hosts.upload(context);
  problem.targets = targets.upload(context);
  if (scene.has_prior) problem.prior = view_of(scene.prior.upload(context).data, {std::ssize(disparities)});
  AnchoredSummary summary = adjust(context, problem, options);
  patches.download();
  for (int i = 0; i < std::ssize(disparities); ++i) disparities[i] = patches(i, 2, i % 3, i / 3 % 3);
  return summary;
}

}  // namespace

AnchoredScene::AnchoredScene(const Shape& scene_shape)
    : shape(scene_shape),
      poses({shape.frame_count, 7}, "poses"),
      intrinsics({shape.intrinsics_per_frame ? shape.frame_count : 1, 4}),
      scale_shift({shape.frame_count, 2}),
      disparities({shape.frame_count, shape.height, shape.width}),
      prior({shape.frame_count, shape.height, shape.width}) {
  RandomGenerator generator;
  if (shape.distortion) distortion.get_values() = {shape.distortion->x, shape.distortion->y};
  for (int i = 0; i < shape.frame_count; ++i) {
    set_pose(poses, i,
             {Rotation::from_vector(generator.next_vector(0.15)), Vec3d{0.02 * i, 0, 0} + generator.next_vector(0.3)});
    const double side = shape.width;
    std::ranges::copy(std::array{side * generator(0.9, 1.1), side * generator(0.9, 1.1), side * generator(0.4, 0.5),
                                 shape.height * 0.5},
                      &intrinsics(shape.intrinsics_per_frame ? i : 0));
    scale_shift(i, 0) = 1;
    for (int j = 0; j < shape.frame_count; ++j) {
      if (i == j ? !shape.second_from_first : std::abs(i - j) > shape.edge_radius && !(shape.has_hub && i == 0))
        continue;
      const int copy_count = shape.has_repeated_edges && (i + j) % 5 == 0 ? 3 : 1;
      hosts.insert(hosts.end(), copy_count, i);
      targets.insert(targets.end(), copy_count, j);
    }
  }
  for (std::size_t i = 0; i < prior.get_values().size(); ++i) {
    disparities.get_values()[i] = static_cast<float>(generator(0.3, 0.7));
    prior.get_values()[i] = i % 4 == 0 ? 0 : disparities.get_values()[i];
  }
  positions = weights = {{std::ssize(hosts), 2, shape.height, shape.width}};
  for (float& weight : weights.get_values()) weight = static_cast<float>(generator(0.1, 1));
  for (std::size_t edge = 0; edge < hosts.size(); ++edge) {
    for (int i = 0; i < shape.height * shape.width; ++i) {
      const Vec2d predicted = predict_position(*this, edge, i / shape.width, i % shape.width);
      positions(edge, 0, 0, i) = static_cast<float>(predicted.x + generator.next_signed_float(shape.noise_px));
      positions(edge, 1, 0, i) = static_cast<float>(predicted.y + generator.next_signed_float(shape.noise_px));
    }
  }
}

void AnchoredScene::perturb() {
  RandomGenerator generator;
  for (int i = 2; i < shape.frame_count; ++i) {
    set_pose(
        poses, i,
        Pose{Rotation::from_vector(generator.next_vector(0.02)), generator.next_vector(0.03)} * get_pose(poses, i));
  }
  for (float& disparity : disparities.get_values()) disparity += generator.next_signed_float(0.03);
}

AnchoredSummary AnchoredScene::adjust(const Context& context, ProblemType type, const AnchoredOptions& options,
                                      unsigned seed) {
  auto host_indices = make_indices(hosts, "hosts");
  auto target_indices = make_indices(targets, "targets");
  AnchoredFrames frames{poses.upload(context), intrinsics.upload(context), host_indices.upload(context),
                        target_indices.upload(context)};
  if (has_scale_shift) frames.prior_scale_shift = scale_shift.upload(context);
  if (shape.distortion) frames.distortion = distortion.upload(context);
  AnchoredSummary summary;
  if (type == ProblemType::patches) {
    summary = adjust_patches(context, *this, frames, options, seed);
  } else {
    DenseProblem problem{frames, disparities.upload(context), positions.upload(context), weights.upload(context)};
    if (has_prior) problem.prior = prior.upload(context);
    summary = rayknit::adjust(context, problem, options);
    disparities.download();
    positions.download();
    weights.download();
  }
  poses.download();
  intrinsics.download();
  if (shape.distortion) distortion.download();
  if (has_prior) prior.download();
  if (has_scale_shift) scale_shift.download();
  return summary;
}

double AnchoredScene::apply_reference_step(const AnchoredOptions& options) {
  ReferenceSolver reference(*this, options);
  for (std::size_t edge = 0; edge < hosts.size(); ++edge) {
    for (int i = 0; i < shape.height * shape.width; ++i)
      reference.add_observation(edge, i / shape.width, i % shape.width);
  }
  for (int point = 0; has_prior && point < reference.point_count; ++point) reference.add_prior(point);
  reference.add_intrinsics_prior();
  const Eigen::VectorXd step = reference.solve();
  for (int i = 0; i < shape.frame_count; ++i)
    set_pose(poses, i, compute_exponential(&step[6 * i]) * get_pose(poses, i));
  for (int i = 0; i < 2 * shape.frame_count; ++i)
    scale_shift.get_values()[i] += static_cast<float>(step[6 * shape.frame_count + i]);
  const std::array<double, 6> changes = scale_shared_step(reference.shared, &step[reference.focal_index]);
  for (int i = 0; i < (shape.intrinsics_per_frame ? shape.frame_count : 1); ++i) {
    const double log_zoom = options.free_focal_lengths ? step[reference.focal_index + 6 + i] : 0;
    const Camera camera = get_camera(*this, i, changes.data(), log_zoom);
    for (int k = 0; k < 4; ++k) intrinsics(i, k) = static_cast<float>(camera.parameters[k]);
  }
  for (int k = 0; k < 2; ++k) distortion(k) += static_cast<float>(changes[4 + k]);
  for (int i = 0; i < reference.point_count; ++i) {
    float& disparity = disparities.get_values()[i];
    disparity = std::max(disparity + static_cast<float>(step[reference.unknown_count + i]), options.min_disparity);
  }
  return reference.cost;
}

double AnchoredScene::compute_distance(const AnchoredScene& other) const {
  return std::max({compute_max_difference(poses.get_values(), other.poses.get_values()),
                   compute_max_difference(intrinsics.get_values(), other.intrinsics.get_values()) / shape.width,
                   compute_max_difference(distortion.get_values(), other.distortion.get_values()),
                   compute_max_difference(scale_shift.get_values(), other.scale_shift.get_values()),
                   compute_max_difference(disparities.get_values(), other.disparities.get_values())});
}

}  // namespace rayknit
