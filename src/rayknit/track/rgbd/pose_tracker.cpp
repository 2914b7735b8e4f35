#include "rayknit/track/rgbd/pose_tracker.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "rayknit/compute/launch.h"
#include "rayknit/track/rgbd/icp.h"
#include "rayknit/track/rgbd/link_adjustment.h"
#include "rayknit/track/rgbd/verification.h"

namespace rayknit::rgbd {
namespace {

// The motions below are values of compute_motion_angle().

/// A frame becomes a keyframe if the next one is predicted to be farther than this from the last keyframe.
constexpr double max_keyframe_motion = 0.12;
/// It also does if a smaller fraction of its pixels agrees with that keyframe.
constexpr double min_keyframe_overlap = 0.5;
/// A keyframe gets features unless a keyframe that has them is nearer than this, since features match at that distance.
constexpr double max_indexed_distance = 0.3;
/// A pose that is farther than this from the predicted one is a jump, and needs confirmation.
constexpr double max_prediction_error = 0.1;
/// Faster frames need confirmation too: the prediction is then too coarse for a direction that is weakly constrained.
constexpr double max_predictable_speed = 0.15;
/// Without colour only a distinctive shape confirms a pose, and the lower limit would end the segment in each fast
/// turn.
constexpr double max_predictable_speed_without_colour = 0.3;
/// The speed is a maximum over the recent frames, each of which counts this much less than the next.
constexpr double speed_decay = 0.8;
/// Two matches of a frame are ambiguous if their poses differ by more than this.
constexpr double max_match_difference = 0.2;
/// Fraction of the previous frame's motion that is predicted for the next frame.
constexpr double velocity_decay = 0.7;
/// Rotation of the initial poses that are tried after the predicted pose and the last pose.
constexpr double search_angle_rad = 0.2;
/// Weight of a squared intensity residual relative to a squared metre of error. A rotation of `blur_rotation_rad`
/// between frames halves it, since the colour image is then blurred, and is not captured at the same instant as the
/// depth.
constexpr double static_photometric_weight = 0.0016;
constexpr double blur_rotation_rad = 0.03;
/// Even a blurred image constrains a direction that the shape does not.
constexpr double min_photometric_weight = 0.0004;
/// An interval longer than this multiple of the mean is a gap.
constexpr double min_gap_ratio = 3;
/// The frame rate that is assumed without timestamps.
constexpr double default_frames_per_second = 30;
/// Outside the world segment, each frame of this many is a keyframe, so that a camera at rest is found again too.
constexpr std::size_t unjoined_keyframe_interval = 10;

/// Returns the level that is twice as wide as a view. A finer one is slower and no more accurate.
int get_finest_level(const DepthFrame& frame) { return max(frame.get_view_level() - 1, 0); }

}  // namespace

PoseTracker::PoseTracker(const Context& context, const RgbdSensor& sensor, double max_depth_m)
    : context_(context),
      units_per_metre_(sensor.units_per_metre),
      max_depth_m_(max_depth_m),
      frame_(context, sensor, max_depth_m),
      aligner_(context, frame_.get_level_camera(frame_.get_view_level())),
      linker_(context, graph_, aligner_),
      search_(context, graph_, aligner_, frame_, view_),
      model_(context, frame_.get_base_camera().pixels()),
      model_colours_(context, frame_.get_base_camera().pixels()) {}

bool PoseTracker::begin_frame(const RgbdFrame& frame) {
  frame_.upload(frame);
  const double last_time = graph_.frames.empty() ? 0 : graph_.frames.back().time;
  const bool has_time = frame.time && std::isfinite(*frame.time);
  const double interval_s = has_time ? *frame.time - last_time : 1 / default_frames_per_second;
  graph_.frames.push_back({.time = last_time + interval_s});
  if (graph_.frames.size() == 1) return false;
  const bool is_after_gap = interval_s < 0 || (frame_interval_s_ > 0 && interval_s > min_gap_ratio * frame_interval_s_);
  if (frame_interval_s_ > 0) {
    frame_interval_s_ += 0.1 * (clamp(interval_s, 0., min_gap_ratio * frame_interval_s_) - frame_interval_s_);
  } else {
    frame_interval_s_ = max(interval_s, 0.);
  }
  return is_after_gap || skipped_frame_count_ + 1 > min_gap_ratio;
}

bool PoseTracker::sample_frame(const RgbdFrame& frame) {
  // The median only scales thresholds, so a few hundred samples suffice unless the depths are sparse.
  median_depth_m_ = compute_median_depth_m(frame, units_per_metre_, max_depth_m_, 4);
  if (median_depth_m_ == 0) median_depth_m_ = compute_median_depth_m(frame, units_per_metre_, max_depth_m_);
  skipped_frame_count_ = median_depth_m_ > 0 ? 0 : skipped_frame_count_ + 1;
  return median_depth_m_ > 0;
}

void PoseTracker::build_view() {
  frame_.build_pyramid();
  view_.store(context_, frame_);
}

double PoseTracker::compute_step(const Pose& keyframe_from_camera) const {
  return compute_motion_angle(keyframe_from_last_.inverse() * keyframe_from_camera, median_depth_m_);
}

PoseTracker::Alignment PoseTracker::align_to_keyframe(bool is_after_gap) const {
  const Keyframe& keyframe = graph_.keyframes.back();
  IcpModel model{
      .geometry = model_.data(), .camera = frame_.get_base_camera(), .finest_level = get_finest_level(frame_)};
  if (model_has_colour_ && frame_.get_base_colours() != nullptr) {
    const double blur = square(square(2 * norm(velocity_.rotation.axis) / blur_rotation_rad));
    model.photometric_weight = max(static_photometric_weight / (1 + blur), min_photometric_weight);
  }
  const auto make_rotation = [](double x, double y) {
    return Pose{Rotation::from_vector({x * search_angle_rad, y * search_angle_rad, 0})};
  };
  const Pose predicted = scale_motion(velocity_, velocity_decay);
  const Pose last_from_keyframe = keyframe_from_last_.inverse();
  const double max_speed = model.photometric_weight > 0 ? max_predictable_speed : max_predictable_speed_without_colour;
  IcpResult best;
  int attempt_count = 0;
  for (const Pose& last_from_frame :
       {predicted, Pose{}, make_rotation(0, 1), make_rotation(0, -1), make_rotation(1, 0), make_rotation(-1, 0)}) {
    const IcpResult result = align_frame(context_, frame_, model, keyframe_from_last_ * last_from_frame);
    if (result.agreement >= best.agreement) best = result;
    const PosedPair pair{view_.get_planes(), keyframe.view.get_planes(), result.model_from_frame};
    const Pose prediction_error = predicted.inverse() * last_from_keyframe * result.model_from_frame;
    if (attempt_count++ == 0 && !is_after_gap && max(speed_, compute_step(result.model_from_frame)) <= max_speed &&
        compute_motion_angle(prediction_error, keyframe.median_depth_m) <= max_prediction_error) {
      const PairLinearization comparison = aligner_.linearize({&pair, 1}).front();
      if (is_pose_consistent(comparison)) return {result, comparison.agreement};
    } else if (const std::optional<PairLinearization> confirmed = confirm_pose(aligner_, pair)) {
      return {result, confirmed->agreement};
    }
  }
  return {best};
}

void PoseTracker::add_keyframe(int segment, const Pose& world_from_camera) {
  FrameRecord& record = graph_.frames.back();
  record.keyframe = static_cast<int>(graph_.keyframes.size());
  record.keyframe_from_camera = keyframe_from_last_ = {};
  Keyframe& keyframe = graph_.keyframes.emplace_back(graph_.frames.size() - 1, segment);
  keyframe.move_to(world_from_camera);
  keyframe.median_depth_m = median_depth_m_;
  keyframe.view.store(context_, frame_);
  const PyramidLevel& level = frame_.get_level(0);
  launch(context_, {level.width, level.height}, StoreView{level, model_.data(), nullptr});
  frame_.store_photometric_reference();
  model_has_colour_ = frame_.get_base_colours() != nullptr;
  if (model_has_colour_)
    context_.backend().copy(model_colours_.data(), frame_.get_base_colours(), model_colours_.size() * sizeof(Rgba));
  model_thumbnail_ = thumbnail_;
}

PlaceDescriptor PoseTracker::describe_current_frame() {
  return search_.describe_frame(thumbnail_, frame_.get_base_colours());
}

void PoseTracker::index_last_keyframe() {
  const int index = static_cast<int>(graph_.keyframes.size()) - 1;
  if (!search_.get_keyframes().empty() && search_.get_keyframes().back() == index) return;
  search_.add_keyframe(index,
                       search_.describe_frame(model_thumbnail_, model_has_colour_ ? model_colours_.data() : nullptr));
}

bool PoseTracker::is_last_keyframe_novel(const std::function<bool(int keyframe)>& is_comparable) const {
  return std::ranges::none_of(search_.get_keyframes() | std::views::reverse, [&](int other) {
    return is_comparable(other) &&
           compute_view_distance(graph_.keyframes.back(), graph_.keyframes[other]) < max_indexed_distance;
  });
}

void PoseTracker::search_for_loops(const std::vector<int>& linked_keyframes) {
  const int index = static_cast<int>(graph_.keyframes.size()) - 1;
  const Keyframe& keyframe = graph_.keyframes.back();
  // The drift relative to these keyframes is too small to need a search.
  const auto is_connected = [&](int other) {
    const auto is_adjacent = [&](int linked) { return std::abs(linked - other) < min_loop_keyframe_count; };
    return graph_.keyframes[other].segment == keyframe.segment &&
           (is_adjacent(index) || std::ranges::any_of(linked_keyframes, is_adjacent));
  };
  const bool is_novel = is_last_keyframe_novel(is_connected);
  if (!is_novel && keyframe.segment == graph_.world_segment) return;
  PlaceDescriptor descriptor = describe_current_frame();
  const PlaceSearchOptions options{.is_eligible = [&](int other) { return !is_connected(other); },
                                   .is_exhaustive = keyframe.segment != graph_.world_segment};
  for (const PlaceMatch& match : search_.find_matches(descriptor, options)) linker_.add_match(match);
  if (is_novel) search_.add_keyframe(index, std::move(descriptor));
}

void PoseTracker::continue_segment(const IcpResult& alignment) {
  const int parent = static_cast<int>(graph_.keyframes.size()) - 1;
  const Pose parent_from_camera = alignment.model_from_frame;
  const int segment = graph_.keyframes[parent].segment;
  add_keyframe(segment, graph_.keyframes[parent].world_from_camera * parent_from_camera);
  graph_.keyframes.back().previous_from_camera = parent_from_camera;
  graph_.edges.push_back({.first = parent, .second = parent + 1, .is_weak = alignment.weak_directions > 0});
  search_for_loops(linker_.link_to_neighbours(parent));
  linker_.complete_keyframe();
}

bool PoseTracker::relocalize(const PlaceDescriptor& descriptor) {
  const int previous = static_cast<int>(graph_.keyframes.size()) - 1;
  index_last_keyframe();
  std::vector<PlaceMatch> matches =
      search_.find_matches(descriptor, {.extra_keyframe = previous, .is_exhaustive = true});
  if (matches.empty()) return false;
  const auto compute_pose = [&](const PlaceMatch& match) {
    return graph_.keyframes[match.keyframe].world_from_camera * match.linearization.target_from_source;
  };
  // A match of the last keyframe is the likeliest. Without one, matches that disagree indicate repeated structure.
  const auto last_match = std::ranges::find(matches, previous, &PlaceMatch::keyframe);
  if (last_match != matches.end()) std::rotate(matches.begin(), last_match, last_match + 1);
  const PlaceMatch& best = matches.front();
  const int segment = graph_.keyframes[best.keyframe].segment;
  const auto contradicts_best = [&](const PlaceMatch& match) {
    return graph_.keyframes[match.keyframe].segment == segment &&
           compute_motion_angle(compute_pose(best).inverse() * compute_pose(match), median_depth_m_) >
               max_match_difference;
  };
  if (best.keyframe != previous && std::ranges::any_of(matches, contradicts_best)) return false;

  const Agreement& agreement = best.linearization.agreement;
  graph_.frames.back().confidence = static_cast<float>(agreement.compute_inlier_ratio());
  add_keyframe(segment, compute_pose(best));
  graph_.edges.push_back({.first = best.keyframe, .second = previous + 1});
  graph_.record_loop({previous + 1, best.keyframe, best.linearization}, LoopKind::relocalization);
  const std::vector<int> linked = linker_.link_to_neighbours(best.keyframe);
  for (const PlaceMatch& match : matches) {
    if (!std::ranges::contains(linked, match.keyframe)) linker_.add_match(match);
  }
  search_.add_keyframe(previous + 1, descriptor);
  linker_.complete_keyframe();
  return true;
}

void PoseTracker::start_segment(const Pose& world_from_camera, PlaceDescriptor descriptor) {
  graph_.frames.back().confidence = 1;
  add_keyframe(segment_count_++, world_from_camera);
  graph_.keyframes.back().is_fixed = true;
  search_.add_keyframe(graph_.frames.back().keyframe, std::move(descriptor));
  linker_.complete_keyframe();
}

void PoseTracker::accept_alignment(const RgbdFrame& frame, const Alignment& alignment, bool is_after_gap) {
  const Keyframe& keyframe = graph_.keyframes.back();
  const Pose& keyframe_from_camera = alignment.result.model_from_frame;
  if (!is_after_gap) {
    speed_ = max(speed_, compute_step(keyframe_from_camera));
    velocity_ = keyframe_from_last_.inverse() * keyframe_from_camera;
  }
  FrameRecord& record = graph_.frames.back();
  record.keyframe = static_cast<int>(graph_.keyframes.size()) - 1;
  record.keyframe_from_camera = keyframe_from_last_ = keyframe_from_camera;
  record.confidence = static_cast<float>(alignment.agreement->compute_inlier_ratio());
  const bool is_search_due = keyframe.segment != graph_.world_segment &&
                             graph_.frames.size() > keyframe.frame_index + unjoined_keyframe_interval;
  if (is_after_gap || is_search_due || alignment.agreement->compute_inlier_fraction() < min_keyframe_overlap ||
      compute_motion_angle(keyframe_from_camera * velocity_, keyframe.median_depth_m) > max_keyframe_motion) {
    thumbnail_ = {frame, units_per_metre_, max_depth_m_};
    continue_segment(alignment.result);
  }
}

void PoseTracker::recover_frame(const RgbdFrame& frame) {
  velocity_ = {};
  // The motion is unknown and probably fast, so the next frames need confirmation. That is waived while a segment has
  // only its first keyframe, since a scene without shape and texture never confirms one.
  if (!graph_.keyframes.back().is_fixed) speed_ = max(speed_, max_predictable_speed / square(speed_decay));
  thumbnail_ = {frame, units_per_metre_, max_depth_m_};
  PlaceDescriptor descriptor = describe_current_frame();
  if (!relocalize(descriptor)) start_segment({}, std::move(descriptor));
}

IcpResult PoseTracker::track(const RgbdFrame& frame, const Pose& initial_world_from_camera) {
  const bool is_after_gap = begin_frame(frame);
  build_view();
  // A GPU builds the view while the host samples the frame.
  if (!sample_frame(frame)) return {};
  if (graph_.keyframes.empty()) {
    thumbnail_ = {frame, units_per_metre_, max_depth_m_};
    start_segment(initial_world_from_camera, describe_current_frame());
    return {};
  }
  if (is_after_gap) velocity_ = {};
  const Alignment alignment = align_to_keyframe(is_after_gap);
  speed_ *= speed_decay;
  if (alignment.agreement) {
    accept_alignment(frame, alignment, is_after_gap);
  } else {
    recover_frame(frame);
  }
  graph_.frames.back().is_after_gap = is_after_gap;
  linker_.get_corrector().advance();
  return alignment.result;
}

void PoseTracker::add_posed_keyframe(const Pose& world_from_camera) {
  const int index = static_cast<int>(graph_.keyframes.size());
  // The edge keeps the segment connected. Only one between two given poses is a measurement.
  if (index > 0) {
    const auto root = std::ranges::find(graph_.keyframes, graph_.world_segment, &Keyframe::segment);
    graph_.edges.push_back(
        {.first = last_posed_keyframe_.value_or(static_cast<int>(root - graph_.keyframes.begin())), .second = index});
  }
  linker_.get_corrector().restart();
  segment_count_ = max(segment_count_, 1);
  last_posed_keyframe_ = index;
  build_view();
  add_keyframe(graph_.world_segment, world_from_camera);
  graph_.keyframes.back().is_fixed = true;
  linker_.mark_if_redundant();
  if (is_last_keyframe_novel([&](int other) { return graph_.keyframes[other].segment == graph_.world_segment; }))
    index_last_keyframe();
  linker_.complete_keyframe();
}

void PoseTracker::add_posed_frame(const RgbdFrame& frame, const Pose& world_from_camera) {
  begin_frame(frame);
  if (!sample_frame(frame)) return;
  velocity_ = {};
  const bool follows_posed_keyframe = last_posed_keyframe_ == std::ssize(graph_.keyframes) - 1;
  if (follows_posed_keyframe)
    keyframe_from_last_ = graph_.keyframes.back().world_from_camera.inverse() * world_from_camera;
  if (!follows_posed_keyframe || compute_motion_angle(keyframe_from_last_, median_depth_m_) > max_keyframe_motion) {
    thumbnail_ = {frame, units_per_metre_, max_depth_m_};
    add_posed_keyframe(world_from_camera);
  }
  FrameRecord& record = graph_.frames.back();
  record = {.time = record.time,
            .keyframe = *last_posed_keyframe_,
            .keyframe_from_camera = keyframe_from_last_,
            .confidence = 1,
            .is_fixed = true};
}

void PoseTracker::finish() {
  linker_.get_corrector().finish();
  adjust_keyframes(context_, aligner_, graph_);
  if (!last_posed_keyframe_) graph_.select_largest_segment();
}

}  // namespace rayknit::rgbd
