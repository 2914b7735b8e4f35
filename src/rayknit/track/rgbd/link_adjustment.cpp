#include "rayknit/track/rgbd/link_adjustment.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "rayknit/bundle/cholesky/cholesky.h"
#include "rayknit/estimation/least_squares.h"

namespace rayknit::rgbd {
namespace {

constexpr int link_unknown_count = PairLinearization::max_unknown_count;
using Matrix6 = Eigen::Matrix<double, 6, 6>;
using Vector6 = Eigen::Matrix<double, 6, 1>;

/// The weight of a squared metre or radian of change in the relative pose of an edge, in units of one pixel's weight.
/// It keeps the directions that no residual constrains at their tracked values.
constexpr double edge_damping = 0.1;
/// The prior standard deviation of each SensorParameter, which is about its largest value in a consumer sensor.
constexpr std::array<double, sensor_parameter_count> sensor_deviations = {0.1,  0.03, 0.02, 0.02,
                                                                          0.03, 0.01, 0.01, 0.02};
/// The errors of a link's pixels are correlated, so against that prior a link counts as one measurement with this
/// standard deviation. A few keyframes then keep the given calibration, and many determine their own.
constexpr double link_deviation_m = 0.005;
/// The adjustment ends after this many iterations, or when no pose changes by more than this compute_motion_angle().
constexpr int max_iteration_count = 4;
constexpr double adjustment_tolerance = 1e-3;
/// A factorization may take this many multiplications per keyframe. Otherwise ranges of keyframes are adjusted in turn.
constexpr double max_multiplications_per_keyframe = 2e7;
constexpr int keyframes_per_range = 256;

/// Returns the adjoint, which maps a twist on the right of `pose` to the equivalent twist on its left.
Matrix6 compute_adjoint(const Pose& pose) {
  const Mat3d rotation = pose.rotation.matrix();
  Matrix6 adjoint = Matrix6::Zero();
  for (int i = 0; const Vec3d& column : {rotation.x, rotation.y, rotation.z}) {
    const Vec3d moment = cross(pose.translation, column);
    adjoint.block<3, 1>(0, i) = adjoint.block<3, 1>(3, 3 + i) = Eigen::Vector3d(column.x, column.y, column.z);
    adjoint.block<3, 1>(0, 3 + i++) = Eigen::Vector3d(moment.x, moment.y, moment.z);
  }
  return adjoint;
}

/// A link's quadratic model, moved from its linearization point to the current estimate. With twists that multiply
/// each world_from_camera on the right, the link's twist is `adjoint` times the source's, minus the target's.
struct LinkEquations {
  LinkEquations(const KeyframeGraph& graph, const Link& link, const SensorCorrection& correction) {
    const PairLinearization& linearization = link.linearization;
    const Pose target_from_source = graph.compute_relative_pose(link.target, link.source);
    const Pose change = target_from_source * linearization.target_from_source.inverse();
    const Vec3d rotation = change.rotation.vector();
    Eigen::Matrix<double, link_unknown_count, 1> offset;
    offset.head<3>() = Eigen::Vector3d(change.translation.x, change.translation.y, change.translation.z);
    offset.segment<3>(3) = Eigen::Vector3d(rotation.x, rotation.y, rotation.z);
    for (int i = 0; i < sensor_parameter_count; ++i)
      offset[6 + i] = correction.values[i] - linearization.correction.values[i];
    for (int i = 0; i < link_unknown_count; ++i) {
      gradient[i] = linearization.gradient.at(i);
      for (int j = 0; j < link_unknown_count; ++j) hessian(i, j) = linearization.hessian.at(get_packed_index(i, j));
    }
    gradient -= hessian.lazyProduct(offset);
    adjoint = compute_adjoint(target_from_source);
  }

  Eigen::Matrix<double, link_unknown_count, link_unknown_count> hessian;
  Eigen::Matrix<double, link_unknown_count, 1> gradient;
  Matrix6 adjoint;
};

/// The normal equations of the keyframes in a range of indices, and of the sensor's parameters.
class AdjustmentSystem {
 public:
  AdjustmentSystem(const KeyframeGraph& graph, int begin, int end, double max_multiplication_count)
      : begin_(begin),
        offsets_(end - begin, -1),
        sensor_offset_(assign_offsets(graph)),
        system_(make_pattern(graph, max_multiplication_count)) {}

  [[nodiscard]] bool is_within_budget() const { return std::isfinite(system_.get_multiplication_count()); }

  /// Takes one step. Returns the largest change of a pose as a compute_motion_angle().
  double apply_step(const Context& context, KeyframeGraph& graph) {
    SensorCorrection& correction = graph.sensor_correction;
    system_.clear();
    gradient_.assign(sensor_offset_ + sensor_parameter_count, 0);
    for (const int index : link_indices_) add_link(graph, graph.links[index], correction);
    for (const int index : edge_indices_) {
      const PoseEdge& edge = graph.edges[index];
      add_pose_terms(get_offset(edge.first), get_offset(edge.second),
                     compute_adjoint(graph.compute_relative_pose(edge.second, edge.first)),
                     edge_damping * Matrix6::Identity(), Vector6::Zero());
    }
    // This keeps the matrix definite if a keyframe has neither a link nor an edge.
    for (int i = 0; i < sensor_offset_; ++i) system_.at(i, i) += 1e-6;
    add_sensor_prior(graph);
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (!system_.solve(context, gradient_) || !std::ranges::all_of(gradient_, is_finite)) return 0;
    for (int i = 0; i < sensor_parameter_count; ++i)
      correction.values[i] += static_cast<float>(gradient_[sensor_offset_ + i]);
    double max_change = 0;
    for (std::size_t i = 0; i < offsets_.size(); ++i) {
      if (offsets_[i] < 0) continue;
      Keyframe& keyframe = graph.keyframes[begin_ + i];
      const Pose motion = to_motion(&gradient_[offsets_[i]]);
      keyframe.move_to(keyframe.world_from_camera * motion);
      max_change = max(max_change, compute_motion_angle(motion, keyframe.median_depth_m));
    }
    return max_change;
  }

 private:
  [[nodiscard]] bool contains(int keyframe) const {
    return keyframe >= begin_ && keyframe < begin_ + std::ssize(offsets_);
  }
  /// Returns the index of the keyframe's first unknown, or -1 if it is fixed.
  [[nodiscard]] int get_offset(int keyframe) const { return contains(keyframe) ? offsets_[keyframe - begin_] : -1; }

  /// Lists the links and edges of the range, and orders its keyframes. Returns the number of their unknowns.
  int assign_offsets(const KeyframeGraph& graph) {
    cholesky::Cliques pairs;
    const auto add_pair = [&](int first, int second) {
      if (contains(first) && contains(second)) pairs.add_pair(first - begin_, second - begin_);
      return contains(first) || contains(second);
    };
    for (int i = 0; i < std::ssize(graph.links); ++i) {
      if (add_pair(graph.links[i].source, graph.links[i].target)) link_indices_.push_back(i);
    }
    for (int i = 0; i < std::ssize(graph.edges); ++i) {
      if (add_pair(graph.edges[i].first, graph.edges[i].second)) edge_indices_.push_back(i);
    }
    int unknown_count = 0;
    for (const int node :
         cholesky::compute_dissection_order(pairs, static_cast<int>(offsets_.size()), cholesky::tile_side / 6)) {
      if (!graph.keyframes[begin_ + node].is_fixed) offsets_[node] = std::exchange(unknown_count, unknown_count + 6);
    }
    return unknown_count;
  }

  [[nodiscard]] cholesky::TilePattern make_pattern(const KeyframeGraph& graph, double max_multiplication_count) const {
    cholesky::Cliques cliques;
    const auto add_clique = [&](int first, int second) {
      for (const int offset : {get_offset(first), get_offset(second)}) {
        if (offset < 0) continue;
        cliques.add_member(offset);
        cliques.add_member(offset + 5);
      }
      cliques.add_member(sensor_offset_);
      cliques.add_member(sensor_offset_ + sensor_parameter_count - 1);
      cliques.finish_clique();
    };
    for (const int index : link_indices_) add_clique(graph.links[index].source, graph.links[index].target);
    for (const int index : edge_indices_) add_clique(graph.edges[index].first, graph.edges[index].second);
    return {sensor_offset_ + sensor_parameter_count, cliques, max_multiplication_count};
  }

  /// Adds a block and, by symmetry, its transpose. A negative offset discards it.
  template <int row_count, int column_count>
  void add_block(int row, int column, const Eigen::Matrix<double, row_count, column_count>& block) {
    if (row < 0 || column < 0) return;
    for (int j = 0; j < column_count; ++j) {
      for (int i = row == column ? j : 0; i < row_count; ++i)
        system_.at(max(row + i, column + j), min(row + i, column + j)) += block(i, j);
    }
  }

  void add_pose_terms(int source, int target, const Matrix6& adjoint, const Matrix6& hessian, const Vector6& gradient) {
    const Matrix6 product = hessian.lazyProduct(adjoint);
    add_block<6, 6>(source, source, adjoint.transpose().lazyProduct(product));
    add_block<6, 6>(target, source, -product);
    add_block<6, 6>(target, target, hessian);
    if (source >= 0) Vector6::Map(&gradient_[source]) += adjoint.transpose().lazyProduct(gradient);
    if (target >= 0) Vector6::Map(&gradient_[target]) -= gradient;
  }

  void add_link(const KeyframeGraph& graph, const Link& link, const SensorCorrection& correction) {
    constexpr int count = sensor_parameter_count;
    const LinkEquations equations(graph, link, correction);
    const int source = get_offset(link.source), target = get_offset(link.target);
    add_pose_terms(source, target, equations.adjoint, equations.hessian.topLeftCorner<6, 6>(),
                   equations.gradient.head<6>());
    const Eigen::Matrix<double, count, 6> coupling = equations.hessian.bottomLeftCorner<count, 6>();
    add_block<count, 6>(sensor_offset_, source, coupling.lazyProduct(equations.adjoint));
    add_block<count, 6>(sensor_offset_, target, -coupling);
    add_block<count, count>(sensor_offset_, sensor_offset_, equations.hessian.bottomRightCorner<count, count>());
    for (int i = 0; i < count; ++i) gradient_[sensor_offset_ + i] += equations.gradient[6 + i];
  }

  void add_sensor_prior(const KeyframeGraph& graph) {
    double mean_link_weight = 1;
    for (const int index : link_indices_)
      mean_link_weight += graph.links[index].linearization.compute_weight() / static_cast<double>(link_indices_.size());
    for (int i = 0; i < sensor_parameter_count; ++i) {
      const double weight = mean_link_weight * square(link_deviation_m / sensor_deviations.at(i));
      system_.at(sensor_offset_ + i, sensor_offset_ + i) += weight;
      gradient_[sensor_offset_ + i] -= weight * graph.sensor_correction.values[i];
    }
  }

  int begin_;
  std::vector<int> offsets_;
  std::vector<int> link_indices_;
  std::vector<int> edge_indices_;
  int sensor_offset_;
  cholesky::HostSystem system_;
  std::vector<double> gradient_;
};

std::vector<AdjustmentSystem> make_adjustment_systems(const KeyframeGraph& graph) {
  const int keyframe_count = static_cast<int>(graph.keyframes.size());
  std::vector<AdjustmentSystem> systems;
  systems.emplace_back(graph, 0, keyframe_count, max_multiplications_per_keyframe * keyframe_count);
  if (systems.front().is_within_budget()) return systems;
  systems.clear();
  for (int begin = 0; begin < keyframe_count; begin += keyframes_per_range)
    systems.emplace_back(graph, begin, min(begin + keyframes_per_range, keyframe_count), INFINITY);
  return systems;
}

/// A link to a released view keeps its previous linearization.
void relinearize_links(const PairAligner& aligner, KeyframeGraph& graph) {
  std::vector<ViewPlanes> planes;
  for (const Keyframe& keyframe : graph.keyframes)
    planes.emplace_back(keyframe.view.get_planes()).velocity = graph.compute_velocity(keyframe.frame_index);
  std::vector<PosedPair> pairs;
  std::vector<Link*> links;
  for (Link& link : graph.links) {
    if (graph.keyframes[link.source].view.empty() || graph.keyframes[link.target].view.empty()) continue;
    pairs.push_back({planes[link.source], planes[link.target], graph.compute_relative_pose(link.target, link.source)});
    links.push_back(&link);
  }
  const std::vector<PairLinearization> linearizations = aligner.linearize(pairs, graph.sensor_correction);
  for (std::size_t i = 0; i < links.size(); ++i) links[i]->linearization = linearizations[i];
}

}  // namespace

void adjust_last_keyframe(KeyframeGraph& graph, std::span<const Link> links) {
  Matrix6 hessian = edge_damping * Matrix6::Identity();
  Vector6 step = Vector6::Zero();
  for (const Link& link : links) {
    const LinkEquations equations(graph, link, link.linearization.correction);
    const Matrix6 product = equations.hessian.topLeftCorner<6, 6>().lazyProduct(equations.adjoint);
    hessian += equations.adjoint.transpose().lazyProduct(product);
    step += equations.adjoint.transpose().lazyProduct(equations.gradient.head<6>());
  }
  solve_symmetric_system({hessian.data(), 36}, {step.data(), 6});
  Keyframe& keyframe = graph.keyframes.back();
  keyframe.move_to(keyframe.world_from_camera * to_motion(step.data()));
}

void adjust_keyframes(const Context& context, const PairAligner& aligner, KeyframeGraph& graph) {
  if (graph.links.empty()) return;
  std::vector<AdjustmentSystem> systems = make_adjustment_systems(graph);
  for (int iteration = 0; iteration < max_iteration_count; ++iteration) {
    relinearize_links(aligner, graph);
    double max_change = 0;
    for (AdjustmentSystem& system : systems) max_change = max(max_change, system.apply_step(context, graph));
    if (max_change < adjustment_tolerance) break;
  }
  ++graph.correction_count;
}

}  // namespace rayknit::rgbd
