#include "rayknit/track/video/adjustment.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "rayknit/core/statistics.h"
#include "rayknit/track/video/intrinsics.h"

namespace rayknit::video {
namespace {

// Both values of information are for disparities in units of the keyframe's median disparity.
/// Observations constrain a disparity that has more information than this. Any other gets a prior at its current value;
/// a prior at a common value would shrink the scene.
constexpr float min_constrained_information = 25;
/// The information of a disparity that was copied from neighboring patches.
constexpr float initial_disparity_information = 8;

// The state vector has k1 and k2, the rows of intrinsics, the poses, and for each patch x, y, the disparity and its
// prior.
constexpr int distortion_size = 2;
constexpr int intrinsics_size = 4;
constexpr int pose_size = 7;
constexpr int patch_size = 4;

// The number of corners from which a keyframe's median disparity is updated.
constexpr std::size_t min_median_sample_count = 8;
constexpr int max_median_sample_count = 160;

struct PackedObservation {
  std::int64_t host_node, target_node, patch_index;
  Vec2f position, weight;
};

/// Returns a range if the set bits of `mask` are contiguous, since the solver then needs no lookup table.
FrameSet to_frame_set(std::vector<std::uint8_t> mask) {
  const auto first = std::ranges::find(mask, 1);
  const auto end = std::find(first, mask.end(), 0);
  if (std::find(end, mask.end(), 1) == mask.end()) return {first - mask.begin(), end - mask.begin()};
  return {0, {}, std::move(mask)};
}

}  // namespace

GraphAdjustment::GraphAdjustment(const Context& context, KeyframeGraph& graph, int anchor_index)
    : context_(context),
      graph_(graph),
      anchor_from_world_(graph.keyframes[anchor_index].camera_from_world),
      scale_(graph.keyframes[anchor_index].median_disparity) {}

int GraphAdjustment::find_or_add_node(int keyframe_index) {
  const auto [entry, is_new] = node_by_keyframe_.try_emplace(keyframe_index, static_cast<int>(nodes_.size()));
  Keyframe& keyframe = graph_.keyframes[keyframe_index];
  if (is_new) {
    nodes_.push_back({.camera_from_world = &keyframe.camera_from_world,
                      .keyframe = &keyframe,
                      .is_free = keyframe_index >= first_free_index_});
  }
  return entry->second;
}

void GraphAdjustment::free_keyframes(int first_index) {
  first_free_index_ = first_index;
  for (int i = first_index; i <= graph_.get_last_keyframe_index(); ++i) find_or_add_node(i);
}

void GraphAdjustment::add_node_edge(const Edge& edge, int target_node) {
  const auto end = std::ranges::lower_bound(edge.observations, max_patch_count_, {}, &PatchObservation::patch_index);
  if (end == edge.observations.begin()) return;
  const int host_node = find_or_add_node(edge.host);
  nodes_[host_node].patch_count = max(nodes_[host_node].patch_count, std::prev(end)->patch_index + 1);
  edges_.push_back({&edge, host_node, target_node, static_cast<std::size_t>(end - edge.observations.begin())});
}

void GraphAdjustment::add_edge(const Edge& edge) { add_node_edge(edge, find_or_add_node(edge.target)); }

void GraphAdjustment::add_frame(Pose& camera_from_world, std::span<const Edge> edges, float* zoom) {
  const int node = static_cast<int>(nodes_.size());
  nodes_.push_back({.camera_from_world = &camera_from_world, .keyframe = nullptr, .is_free = true, .zoom = zoom});
  for (const Edge& edge : edges) add_node_edge(edge, node);
}

bool GraphAdjustment::has_free_pose(const Node& node) const {
  return node.is_free && (node.keyframe != &graph_.keyframes.front() || free_zooms_ == FreeZooms::all);
}

bool GraphAdjustment::has_free_disparities(const Node& node) const {
  return graph_.has_depth && node.is_free && node.keyframe != nullptr;
}

bool GraphAdjustment::has_free_zoom(const Node& node) const {
  return free_zooms_ != FreeZooms::none && has_free_pose(node) &&
         (node.keyframe == nullptr || free_zooms_ == FreeZooms::all ||
          graph_.frames[node.keyframe->frame_index].is_zooming);
}

FrameIntrinsics GraphAdjustment::get_solver_intrinsics(const Node& node) const {
  return uses_pixels() ? graph_.make_intrinsics(*node.zoom) : FrameIntrinsics{to_intrinsics(graph_.camera)};
}

std::size_t GraphAdjustment::get_pose_offset() const {
  return distortion_size + intrinsics_size * (uses_pixels() ? nodes_.size() : 1);
}

std::vector<float> GraphAdjustment::pack_state() const {
  std::vector<float> state = {graph_.distortion.k1, graph_.distortion.k2};
  state.reserve(get_pose_offset() + pose_size * nodes_.size() + patch_size * patch_count_);
  for (std::size_t i = 0; state.size() < get_pose_offset(); ++i) {
    const FrameIntrinsics intrinsics = get_solver_intrinsics(nodes_[i]);
    const auto [fx, fy, cx, cy] = intrinsics.pinhole;
    state.insert(state.end(), {intrinsics.zoom * fx, intrinsics.zoom * fy, cx, cy});
  }
  state.resize(get_pose_offset() + pose_size * nodes_.size());
  const View<float, 2> poses = view_of(state.data() + get_pose_offset(), {std::ssize(nodes_), pose_size});
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Pose pose = *nodes_[i].camera_from_world * anchor_from_world_.inverse();
    FramePose::of({pose.rotation, scale_ * pose.translation}).write(poses, static_cast<std::int64_t>(i));
  }
  // With disparities of zero, the translations have no gradient and stay zero.
  const float disparity_factor = graph_.has_depth ? 1 / scale_ : 0;
  for (const Node& node : nodes_) {
    const FrameIntrinsics intrinsics = get_solver_intrinsics(node);
    for (int i = 0; i < node.patch_count; ++i) {
      const Patch& patch = node.keyframe->patches[i];
      const Vec2f position = intrinsics.distort(patch.position);
      const float disparity = disparity_factor * patch.disparity;
      const bool is_constrained =
          patch.information * square(node.keyframe->median_disparity) > min_constrained_information;
      state.insert(state.end(), {position.x, position.y, disparity, is_constrained ? 0 : disparity});
    }
  }
  return state;
}

void GraphAdjustment::unpack_intrinsics(std::span<const float> state) {
  const std::span rows = state.subspan(distortion_size);
  if (is_focal_length_free_) {
    graph_.camera.fy *= rows[0] / graph_.camera.fx;
    graph_.camera.fx = rows[0];
  } else if (shared_intrinsics_) {
    Pinhole camera = graph_.camera;
    const double focal_factor = rows[0] / (*nodes_[0].zoom * to_intrinsics(camera).fx);
    camera.fx *= focal_factor;
    camera.fy *= focal_factor;
    camera.cx += rows[2] - to_intrinsics(camera).cx;
    camera.cy += rows[3] - to_intrinsics(camera).cy;
    set_intrinsics(context_.threads(), graph_, camera, {state[0], state[1]});
  } else if (free_zooms_ != FreeZooms::none) {
    std::size_t first_frame_index = graph_.frames.size();
    for (const Node& node : nodes_) {
      if (has_free_zoom(node) && node.keyframe != nullptr)
        first_frame_index = min(first_frame_index, node.keyframe->frame_index);
    }
    change_camera_model(context_.threads(), graph_, first_frame_index, [&] {
      for (std::size_t i = 0; i < nodes_.size(); ++i) {
        if (has_free_zoom(nodes_[i])) *nodes_[i].zoom = rows[intrinsics_size * i] / to_intrinsics(graph_.camera).fx;
      }
    });
  }
}

void GraphAdjustment::unpack_state(std::span<float> state) {
  unpack_intrinsics(state);
  const View<float, 2> poses = view_of(state.data() + get_pose_offset(), {std::ssize(nodes_), pose_size});
  const float* patches = poses.data + poses.size();
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    if (has_free_pose(node)) {
      const auto [rotation, translation] = FramePose::read(poses, static_cast<std::int64_t>(i));
      const Pose pose =
          Pose{{rotation.w, cast<double>(rotation.axis)}, 1. / scale_ * cast<double>(translation)} * anchor_from_world_;
      *node.camera_from_world = {Rotation::from_vector(pose.rotation.vector()), pose.translation};
    }
    if (!has_free_disparities(node) || node.patch_count == 0) continue;
    Keyframe& keyframe = *node.keyframe;
    std::vector<float> disparities, ratios;
    disparities.reserve(max_median_sample_count);
    ratios.reserve(max_median_sample_count);
    for (int k = 0; k < node.patch_count; ++k) {
      Patch& patch = keyframe.patches[k];
      const float previous =
          std::exchange(patch.disparity, scale_ * patches[patch_size * (node.first_patch_index + k) + 2]);
      if (k >= min(keyframe.corner_count, max_median_sample_count) || patch.inlier_score < 0 ||
          patch.information * square(keyframe.median_disparity) < min_constrained_information)
        continue;
      disparities.push_back(patch.disparity);
      ratios.push_back(patch.disparity / max(previous, 1e-3f * scale_));
    }
    if (disparities.size() < min_median_sample_count) continue;
    keyframe.median_disparity = max(compute_median(disparities), 0.05f * keyframe.median_disparity);
    // The patches that are not in the problem get the same change of scale.
    const float ratio = compute_median(ratios);
    for (std::size_t k = node.patch_count; k < keyframe.patches.size(); ++k) keyframe.patches[k].disparity *= ratio;
  }
}

void GraphAdjustment::upload_observations(Scratch& scratch, PatchProblem& problem) const {
  std::vector<std::size_t> offsets = {0};
  for (const NodeEdge& entry : edges_) offsets.push_back(offsets.back() + entry.observation_count);
  auto* packed = scratch.allocate<PackedObservation>(offsets.back());
  const auto pack_range = [&](std::size_t begin, std::size_t end, void* memory) {
    auto* output = static_cast<PackedObservation*>(memory);
    for (std::size_t i = std::ranges::upper_bound(offsets, begin) - offsets.begin() - 1; begin < end; ++i) {
      const auto& [edge, host_node, target_node, observation_count] = edges_[i];
      const Keyframe& host = *nodes_[host_node].keyframe;
      const float initial_information = initial_disparity_information / square(host.median_disparity);
      // The variance of a fixed disparity lowers the weights of its observations.
      std::optional<PatchReprojector> reprojector;
      if (graph_.has_depth && !has_free_disparities(nodes_[host_node]))
        reprojector.emplace(graph_.camera, *nodes_[target_node].camera_from_world * host.camera_from_world.inverse());
      const FrameIntrinsics intrinsics = get_solver_intrinsics(nodes_[target_node]);
      const float weight_factor = 1 / square(intrinsics.zoom);
      for (; begin < min(end, offsets[i + 1]); ++begin) {
        auto [patch_index, position, weight] = edge->observations[begin - offsets[i]];
        if (reprojector)
          weight = reprojector->marginalize_disparity(host.patches[patch_index], weight, initial_information);
        *output++ = {.host_node = host_node,
                     .target_node = target_node,
                     .patch_index = nodes_[host_node].first_patch_index + patch_index,
                     .position = intrinsics.distort(position),
                     .weight = {weight_factor * weight.x, weight_factor * weight.y}};
      }
    }
  };
  context_.backend().upload_from(packed, offsets.back(), sizeof(PackedObservation), pack_range);
  const auto count = static_cast<std::int64_t>(offsets.back());
  const auto make_index_view = [&](const std::int64_t* first) {
    return Indices{first, {count}, {sizeof(PackedObservation) / sizeof *first}};
  };
  const auto make_pair_view = [&](const float* first) {
    return View<const float, 2>{first, {count, 2}, {sizeof(PackedObservation) / sizeof *first, 1}};
  };
  problem.hosts = make_index_view(&packed->host_node);
  problem.targets = make_index_view(&packed->target_node);
  problem.patch_of_edge = make_index_view(&packed->patch_index);
  problem.positions = make_pair_view(&packed->position.x);
  problem.weights = make_pair_view(&packed->weight.x);
}

AnchoredOptions GraphAdjustment::make_options() const {
  const auto select_nodes = [&](bool (GraphAdjustment::*is_selected)(const Node&) const) {
    std::vector<std::uint8_t> mask;
    mask.reserve(nodes_.size());
    for (const Node& node : nodes_) mask.push_back((this->*is_selected)(node) ? 1 : 0);
    return to_frame_set(std::move(mask));
  };
  AnchoredOptions options;
  options.free_poses = select_nodes(&GraphAdjustment::has_free_pose);
  options.free_disparities = select_nodes(&GraphAdjustment::has_free_disparities);
  if (free_zooms_ != FreeZooms::none) options.free_focal_lengths = select_nodes(&GraphAdjustment::has_free_zoom);
  if (shared_intrinsics_) {
    SharedIntrinsics& unknowns = options.shared_intrinsics.emplace(*shared_intrinsics_);
    unknowns.prior_means[0] += std::log(*nodes_[0].zoom / graph_.frames[0].zoom);
    std::size_t observation_count = 0;
    for (const NodeEdge& edge : edges_) observation_count += edge.observation_count;
    for (float& weight : unknowns.prior_weights) weight *= static_cast<float>(observation_count);
  }
  options.reports_progress = false;
  options.final_cost = false;
  options.refine_focal_length = is_focal_length_free_;
  options.relative_damping = 1e-6f * damping_factor_;
  options.absolute_damping = 10 * damping_factor_;
  options.disparity_damping = damping_factor_;
  options.prior_weight = damping_factor_;
  if (const auto& second = graph_.second_from_first)
    options.second_from_first = FramePose::of({second->rotation, scale_ * second->translation});
  return options;
}

GraphAdjustment::Costs GraphAdjustment::run_pass(const PatchProblem& problem, AdjustmentPass pass) {
  std::optional<double> initial_cost;
  for (;; damping_factor_ = min(10 * damping_factor_, 1.f)) {
    AnchoredOptions options = make_options();
    options.loss = pass.loss;
    options.loss_scale_px = pass.loss_scale;
    options.iterations = pass.iteration_count;
    const AnchoredSummary summary = adjust(context_, problem, options);
    if (!initial_cost) initial_cost = summary.trace.front().cost;
    if (!summary.failed_step || damping_factor_ >= 1) return {*initial_cost, summary.trace.back().cost};
    pass.iteration_count -= *summary.failed_step;
  }
}

GraphAdjustment::Costs GraphAdjustment::solve(std::initializer_list<AdjustmentPass> passes, SolutionUse use) {
  if (edges_.empty()) return {};
  bool is_any_disparity_free = false;
  for (Node& node : nodes_) {
    node.first_patch_index = std::exchange(patch_count_, patch_count_ + node.patch_count);
    if (uses_pixels() && node.keyframe != nullptr) node.zoom = &graph_.frames[node.keyframe->frame_index].zoom;
    is_any_disparity_free = is_any_disparity_free || has_free_disparities(node);
  }
  Scratch scratch(context_.get_arena());
  std::vector<float> state = pack_state();
  float* device_state = scratch.upload(state);
  PatchProblem problem;
  problem.intrinsics =
      view_of(device_state + distortion_size, {uses_pixels() ? std::ssize(nodes_) : 1, intrinsics_size});
  if (uses_pixels()) problem.distortion = view_of(device_state, {distortion_size});
  problem.poses = view_of(device_state + get_pose_offset(), {std::ssize(nodes_), pose_size});
  float* patches = problem.poses.data + problem.poses.size();
  problem.patches = {patches, {patch_count_, 3, 1, 1}, {patch_size, 1, 1, 1}};
  if (is_any_disparity_free) problem.prior = {patches + 3, {patch_count_}, {patch_size}};
  upload_observations(scratch, problem);

  Costs costs;
  for (const AdjustmentPass& pass : passes) costs = run_pass(problem, pass);
  if (use == SolutionUse::discard) return costs;
  if (!is_any_disparity_free) state.resize(get_pose_offset() + pose_size * nodes_.size());
  context_.backend().download(state.data(), device_state, state.size() * sizeof(float));
  const float focal_length_px = state[distortion_size];
  if (std::isfinite(std::accumulate(state.begin(), state.end(), 0.)) && focal_length_px > 1) {
    unpack_state(state);
  } else {
    ++graph_.discarded_solution_count;
  }
  return costs;
}

}  // namespace rayknit::video
