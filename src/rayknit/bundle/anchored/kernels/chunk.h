#pragma once

// A thread block's iteration over the points of a strip and their links. The warps divide the links among them.

#include "rayknit/bundle/anchored/kernel_args.h"
#include "rayknit/bundle/anchored/kernels/intrinsics_jacobian.h"
#include "rayknit/compute/elements.h"
#include "rayknit/compute/pixel_iterator.h"
#include "rayknit/compute/thread_block.h"

namespace rayknit::RAYKNIT_TARGET {

/// A pose step, or a derivative with respect to one.
template <class T>
struct Twist {
  Vec3<T> translation, rotation;

  DEVICE static Twist read(const T* values, int stride = 1) {
    return {{values[0], values[stride], values[2 * stride]},
            {values[3 * stride], values[4 * stride], values[5 * stride]}};
  }
  DEVICE void write(T* values) const {
    const T components[6] = {translation.x, translation.y, translation.z, rotation.x, rotation.y, rotation.z};
    UNROLL
    for (int i = 0; i < 6; ++i) values[i] = components[i];
  }
};

/// The observations of a pack of points over one link. Positions are in the target's plane z = 1, so the weights
/// include the focal length. All values are zero for an excluded observation.
struct LinkObservation {
  Vec2<Real> position;
  /// The ratio of host depth to target depth, and the disparity in the target frame.
  Real inverse_z;
  Real disparity;
  // Sums over the link's edges.
  Vec2<Real> weight;
  Vec2<Real> weighted_error;
  Real cost;
  Real observation_count;
  /// The derivative of the position with respect to the disparity.
  Vec2<Real> disparity_jacobian;

  /// Computes the Jacobian J of the position with respect to the target's pose. The Jacobian for the host's pose is -J
  /// times the adjoint of target_from_host.
  DEVICE void compute_pose_jacobian(Real (&x)[6], Real (&y)[6]) const {
    const Real xy = position.x * position.y;
    Twist<Real>{{disparity, 0.f, -disparity * position.x}, {-xy, 1.f + position.x * position.x, -position.y}}.write(x);
    Twist<Real>{{0.f, disparity, -disparity * position.y}, {-1.f - position.y * position.y, xy, position.x}}.write(y);
  }

  /// Returns J^T v.
  [[nodiscard]] DEVICE Twist<Real> multiply_pose_jacobian_transposed(Vec2<Real> v) const {
    const Real z_component = -(position.x * v.x + position.y * v.y);
    return {disparity * Vec3<Real>{v.x, v.y, z_component},
            {position.y * z_component - v.y, v.x - position.x * z_component, position.x * v.y - position.y * v.x}};
  }
};

/// The derivatives of a LinkObservation's position with respect to the link's unknown intrinsics.
template <anchored::FreeIntrinsics mode>
struct IntrinsicsJacobian {
  static constexpr int count = anchored::get_link_unknown_count(mode);
  Vec2<Real> columns[count > 0 ? count : 1];
};

/// The damping and the prior term of a pack of disparities.
struct DisparityPrior {
  Real damping;
  /// Zero where there is no prior.
  Real weight;
  Real prior;
  Real error;
};

template <anchored::PointType points, anchored::FreeIntrinsics mode>
class Chunk {
 public:
  using Rows = anchored::ChunkRows<mode>;
  static constexpr bool has_pixels = points == anchored::PointType::pixels;
  static constexpr int size =
      anchored::get_chunk_size(points, warp_size > 1 ? anchored::Processor::gpu : anchored::Processor::cpu);

  /// Calls body(chunk) for all chunks of all strips.
  DEVICE static void for_each_chunk(const anchored::Problem& problem, const anchored::Graph& graph,
                                    const ThreadBlock& thread_block, auto body) {
    const anchored::Graph::Counts counts = *graph.counts;
    if (counts.status != 0) return;
    const int chunks_per_strip = has_pixels ? (problem.pixel_count + size - 1) / size : 1;
    for_each_item(thread_block, counts.strip_count * chunks_per_strip, [&](int item) ALWAYS_INLINE {
      body(Chunk(problem, graph, graph.strips[item / chunks_per_strip], item % chunks_per_strip * size, thread_block));
      sync_block();
    });
  }

  const anchored::Problem& problem;
  const anchored::Graph& graph;
  const anchored::Strip strip;
  /// The chunk is `count` points of the group, starting at index `first`.
  const int first;
  const int count;

  /// Returns `count`, rounded up to the number of lanes that are processed.
  [[nodiscard]] DEVICE int get_padded_count() const {
    return warp_size > 1 ? size : (count + lane_count - 1) / lane_count * lane_count;
  }
  [[nodiscard]] DEVICE float* get_row(int row_index) const { return rows_ + row_index * size; }
  [[nodiscard]] DEVICE float* get_warp_row(int warp, int row_index) const {
    return get_row(Rows::point_row_count + warp * Rows::warp_row_count + row_index);
  }
  [[nodiscard]] DEVICE float* get_shared_buffer(int warp) const {
    return get_warp_row(get_block_warp_count(), 0) + warp * Rows::shared_buffer_size;
  }
  [[nodiscard]] DEVICE float* get_remaining_scratch() const { return get_shared_buffer(get_block_warp_count()); }

  /// Divides the packs among the block's threads.
  DEVICE void for_each_pack(auto body) const {
    for (int p = get_rank_in_block() * lane_count; p < get_padded_count(); p += get_block_thread_count() * lane_count)
      body(p);
  }

  /// Patches that are not members of the strip are not read, since another strip may be writing them.
  [[nodiscard]] DEVICE Real read(const auto& field, int p, int group) const {
    if constexpr (has_pixels) {
      return load_partial(field.get_address(group, first + p), count - p);
    } else {
      alignas(64) float values[lane_count];
      for (int lane = 0; lane < lane_count; ++lane) {
        values[lane] = (strip.members >> (p + lane) & 1) != 0 ? *field.get_address(group, p + lane) : 0.f;
      }
      return load(values);
    }
  }

  /// Fills the rows of rays and disparities, and clears the first `sum_row_count` rows of each warp.
  DEVICE void load_points(const anchored::FrameCamera& camera, int sum_row_count) const {
    PixelIterator pixel_iterator(first + get_rank_in_block() * lane_count, lane_count, has_pixels ? problem.width : 1);
    for_each_pack([&](int p) ALWAYS_INLINE {
      Vec2<Real> ray = camera.pinhole.unproject(
          has_pixels ? Vec2<Real>{pixel_iterator.x, pixel_iterator.y}
                     : Vec2<Real>{read(problem.x, p, strip.group), read(problem.y, p, strip.group)});
      if constexpr (anchored::supports_distortion(mode)) ray = camera.distortion.undistort(ray);
      store(get_row(Rows::ray_x) + p, ray.x);
      store(get_row(Rows::ray_y) + p, ray.y);
      store(get_row(Rows::disparity) + p, read(problem.disparities, p, strip.group));
      pixel_iterator.advance();
    });
    clear_warp_rows(0, sum_row_count);
  }

  /// Clears the calling warp's rows in [first_row, end_row).
  DEVICE void clear_warp_rows(int first_row, int end_row) const {
    for (int sum = first_row; sum < end_row; ++sum) {
      for (int p = get_rank_in_warp(); p < get_padded_count(); p += warp_lane_count)
        store(get_warp_row(get_warp_index(), sum) + p, Real(0.f));
    }
  }

  DEVICE void add_to_row(int row_index, int p, Real value) const {
    float* sum = get_warp_row(get_warp_index(), row_index) + p;
    store(sum, load(sum) + value);
  }

  [[nodiscard]] DEVICE Real sum_over_warps(int row_index, int p) const {
    Real sum = load(get_warp_row(0, row_index) + p);
    for (int warp = 1; warp < get_block_warp_count(); ++warp) sum += load(get_warp_row(warp, row_index) + p);
    return sum;
  }

  [[nodiscard]] DEVICE DisparityPrior compute_prior(int p) const {
    DisparityPrior result{problem.disparity_damping, 0.f, 0.f, 0.f};
    if (problem.damping.data != nullptr) {
      result.damping = read(problem.damping, p, problem.droid_quirks ? strip.rank : strip.group);
    }
    if (problem.prior.data == nullptr) return result;
    const Real prior = read(problem.prior, p, strip.group);
    const View<float, 2>& scale_shift = problem.prior_scale_shift;
    const Real expected =
        scale_shift.data != nullptr ? scale_shift(strip.host, 0) * prior + scale_shift(strip.host, 1) : prior;
    const Real error = expected - load(get_row(Rows::disparity) + p);
    const Mask has_prior = prior > 0.f && abs(error) < INFINITY;
    const Real zero = 0.f;
    return {problem.droid_quirks ? select(has_prior, zero, result.damping) : result.damping,
            select(has_prior, Real(problem.prior_weight), zero), select(has_prior, prior, zero),
            select(has_prior, error, zero)};
  }

  /// Divides the links among the warps, and skips self-links if there is no second camera.
  DEVICE void for_each_link(auto body) const {
    for (int i = get_warp_index(); i < strip.link_count; i += get_block_warp_count()) {
      const anchored::Link link = graph.links[strip.first_link + i];
      if (link.target != strip.host || problem.has_second_camera) body(link);
    }
  }

  [[nodiscard]] DEVICE bool has_pose_scales() const {
    return has_pixels && mode == anchored::FreeIntrinsics::none && problem.has_pose_scales;
  }

  /// Returns `matrix` times the ratio of the target's scale to the host's. Requires has_pose_scales().
  [[nodiscard]] DEVICE Mat3f apply_relative_scale(const anchored::Link& link, const Mat3f& matrix) const {
    const View<float, 2>& poses = problem.poses;
    const float scale = poses(link.target, poses.shape[1]) / poses(strip.host, poses.shape[1]);
    return {scale * matrix.x, scale * matrix.y, scale * matrix.z};
  }

  /// Returns target_from_host. For similarity transforms, its rotation includes the relative scale.
  [[nodiscard]] DEVICE RigidTransform compute_transform(const anchored::Link& link, const FramePose& host,
                                                        const FramePose& target) const {
    if (link.target == strip.host) return RigidTransform::from_pose(problem.second_from_first);
    const RigidTransform rigid = RigidTransform::from_pose_pair(host, target);
    if (!has_pose_scales()) return rigid;
    const Mat3f matrix = apply_relative_scale(link, rigid.rotation);
    return {matrix, target.translation - matrix * host.translation};
  }

  /// Calls visit(p, observation, intrinsics_jacobian) for each pack, on one warp.
  DEVICE void for_each_observation(const anchored::Link& link, const RigidTransform& target_from_host,
                                   const LinkCameras& cameras, auto visit) const {
    // A GPU thread issues the loads of all its measurements before it uses any of them.
    constexpr int batch_size = warp_size > 1 ? size / warp_size : 1;
    const int* lists = graph.first_edges + std::ptrdiff_t{link.row} * (has_pixels ? 1 : size);
    const Edges pixel_edge = has_pixels ? lists[0] : 0;
    const Edges next_edges = has_pixels ? get_next_edges(pixel_edge) : Edges(0);
    for (int start = get_rank_in_warp(); start < get_padded_count(); start += batch_size * warp_lane_count) {
      Edges edges[batch_size];
      Measurement measurements[batch_size];
      UNROLL
      for (int i = 0; i < batch_size; ++i) {
        if constexpr (has_pixels) {
          edges[i] = pixel_edge;
        } else {
          edges[i] = load(lists + start + i * warp_lane_count);
        }
        measurements[i] = load_measurement(edges[i], start + i * warp_lane_count);
      }
      UNROLL
      for (int i = 0; i < batch_size; ++i) {
        const int p = start + i * warp_lane_count;
        IntrinsicsJacobian<mode> jacobian{};
        const LinkObservation observation =
            compute_observation(p, target_from_host, cameras, measurements[i],
                                has_pixels ? next_edges : get_next_edges(edges[i]), jacobian);
        visit(p, observation, jacobian);
      }
    }
  }

 private:
  /// Entries of Graph::first_edges: one for all pixels, or one for each patch.
  using Edges = std::conditional_t<has_pixels, int, Int>;

  struct Measurement {
    Vec2<Real> position, weight;
  };

  DEVICE Chunk(const anchored::Problem& input_problem, const anchored::Graph& input_graph,
               const anchored::Strip& input_strip, int start, const ThreadBlock& thread_block)
      : problem(input_problem),
        graph(input_graph),
        strip(input_strip),
        first(start),
        count(has_pixels ? min(size, input_problem.pixel_count - start) : size),
        rows_(reinterpret_cast<float*>(thread_block.scratch)) {}

  [[nodiscard]] DEVICE Edges get_next_edges(Edges edges) const {
    if constexpr (has_pixels) {
      return graph.next_edges[edges - 1];
    } else {
      return select(edges > 0, gather(graph.next_edges, max(edges - 1, Int(0))), Int(0));
    }
  }

  [[nodiscard]] DEVICE Vec2<Real> load_measurement(const anchored::EdgeField& field, Edges edges, int p) const {
    if constexpr (has_pixels) {
      const float* x = field.data + (edges - 1) * field.edge_stride + first + p;
      return {load_partial(x, count - p), load_partial(x + field.y_stride, count - p)};
    } else {
      // A lane without an edge reads the first one, and gets no weight.
      const Int index = max(edges - 1, Int(0)) * static_cast<int>(field.edge_stride);
      return {select(edges > 0, gather(field.data, index), Real(0.f)),
              select(edges > 0, gather(field.data + field.y_stride, index), Real(0.f))};
    }
  }

  [[nodiscard]] DEVICE Measurement load_measurement(Edges edges, int p) const {
    return {load_measurement(problem.positions, edges, p), load_measurement(problem.weights, edges, p)};
  }

  /// Adds an edge's weights and errors, in pixels. A coordinate without weight may be NaN.
  DEVICE void add_edge(LinkObservation& observation, const Measurement& m, Vec2<Real> pixel, Mask visible) const {
    const Real zero = 0.f;
    const Mask has_x = abs(m.weight.x) > 0.f;
    const Mask has_y = abs(m.weight.y) > 0.f;
    Vec2<Real> error{m.position.x - pixel.x, m.position.y - pixel.y};
    error = {select(has_x || abs(error.x) < INFINITY, error.x, zero),
             select(has_y || abs(error.y) < INFINITY, error.y, zero)};
    const Mask used = visible && error.x * error.x + error.y * error.y < problem.max_squared_error;
    error = {select(used, error.x, zero), select(used, error.y, zero)};
    Vec2<Real> weight{select(used && has_x, m.weight.x, zero), select(used && has_y, m.weight.y, zero)};
    Real cost = weight.x * error.x * error.x + weight.y * error.y * error.y;
    if (problem.loss != Loss::squared) [[unlikely]] {
      const LossValue<Real> robust = evaluate_loss(problem.loss, problem.loss_scale_px, cost);
      cost = robust.value;
      weight = {robust.weight * weight.x, robust.weight * weight.y};
    }
    observation.weight = {observation.weight.x + weight.x, observation.weight.y + weight.y};
    observation.weighted_error = {observation.weighted_error.x + weight.x * error.x,
                                  observation.weighted_error.y + weight.y * error.y};
    observation.cost += cost;
    observation.observation_count += mask_to_real(used && (has_x || has_y));
  }

  /// Converts the weights and errors from the distorted to the undistorted plane. The gradient is exact. The weights
  /// lose their off-diagonal term, which affects only the rate of convergence.
  DEVICE static void undistort_errors(const RadialDistortion& distortion, LinkObservation& observation) {
    const auto transform_weight = [&](Vec2<Real> axis) ALWAYS_INLINE {
      const Vec2<Real> column = distortion.apply_jacobian(observation.position, axis);
      return observation.weight.x * column.x * column.x + observation.weight.y * column.y * column.y;
    };
    observation.weight = {transform_weight({1.f, 0.f}), transform_weight({0.f, 1.f})};
    observation.weighted_error = distortion.apply_jacobian(observation.position, observation.weighted_error);
  }

  [[nodiscard]] DEVICE LinkObservation compute_observation(int p, const RigidTransform& target_from_host,
                                                           const LinkCameras& cameras, const Measurement& measurement,
                                                           Edges next_edges, IntrinsicsJacobian<mode>& jacobian) const {
    const PinholeIntrinsics& camera = cameras.target.pinhole;
    const RadialDistortion& distortion = cameras.target.distortion;
    const Vec2<Real> ray{load(get_row(Rows::ray_x) + p), load(get_row(Rows::ray_y) + p)};
    const Real disparity = load(get_row(Rows::disparity) + p);
    const Vec3<Real> point = target_from_host(ray, disparity);
    const Real inverse_z = 1.f / point.z;
    const Vec2<Real> position{point.x * inverse_z, point.y * inverse_z};
    Mask visible = point.z >= problem.min_depth_ratio && abs(camera.fx * position.x) < camera.cx + problem.margin_px &&
                   abs(camera.fy * position.y) < camera.cy + problem.margin_px;
    Vec2<Real> distorted = position;
    if constexpr (anchored::supports_distortion(mode)) {
      // A lower slope is near the radius at which the distortion stops being monotonic.
      constexpr float min_slope = 0.1f;
      const Real factor = distortion.compute_factor(dot(position, position));
      distorted = {factor * position.x, factor * position.y};
      visible = visible && distortion.compute_slope(dot(position, position)) > min_slope &&
                distortion.compute_slope(dot(ray, ray)) > min_slope;
    }
    const auto zero_if_invisible = [&](Real value) ALWAYS_INLINE { return select(visible, value, Real(0.f)); };

    // Adding to negative zero is the identity, so the compiler removes the first addition.
    const Vec2<Real> negative_zero{-0.f, -0.f};
    LinkObservation observation{.position = {zero_if_invisible(position.x), zero_if_invisible(position.y)},
                                .inverse_z = zero_if_invisible(inverse_z),
                                .disparity = zero_if_invisible(disparity * inverse_z),
                                .weight = negative_zero,
                                .weighted_error = negative_zero,
                                .cost = -0.f,
                                .observation_count = -0.f,
                                .disparity_jacobian = negative_zero};
    add_edge(observation, measurement, camera.to_pixel(distorted), visible);
    while (any(next_edges > 0)) [[unlikely]] {
      add_edge(observation, load_measurement(next_edges, p), camera.to_pixel(distorted), visible);
      next_edges = get_next_edges(next_edges);
    }
    const Vec2f scale{problem.weight_scale * camera.fx, problem.weight_scale * camera.fy};
    observation.weight = {scale.x * camera.fx * observation.weight.x, scale.y * camera.fy * observation.weight.y};
    observation.weighted_error = {scale.x * observation.weighted_error.x, scale.y * observation.weighted_error.y};
    if constexpr (anchored::supports_distortion(mode)) undistort_errors(distortion, observation);

    const auto apply_projection_jacobian = [&](Vec3<Real> v) ALWAYS_INLINE {
      return Vec2<Real>{observation.inverse_z * (v.x - observation.position.x * v.z),
                        observation.inverse_z * (v.y - observation.position.y * v.z)};
    };
    observation.disparity_jacobian = apply_projection_jacobian(cast<Real>(target_from_host.translation));
    if constexpr (mode != anchored::FreeIntrinsics::none) {
      const auto transfer = [&](Vec2<Real> v) ALWAYS_INLINE {
        return apply_projection_jacobian(v.x * cast<Real>(target_from_host.rotation.x) +
                                         v.y * cast<Real>(target_from_host.rotation.y));
      };
      compute_intrinsics_jacobian<mode>(problem.unknowns, cameras, {zero_if_invisible(ray.x), zero_if_invisible(ray.y)},
                                        observation.position, transfer, jacobian.columns);
    }
    return observation;
  }

  float* rows_;
};

DEVICE Vec2<Real> apply_weights(const LinkObservation& observation, Vec2<Real> v) {
  return {observation.weight.x * v.x, observation.weight.y * v.y};
}

/// Returns zero for an unconstrained disparity, which is therefore not updated.
DEVICE Real invert_curvature(Real curvature) { return select(curvature > 1e-30f, 1.f / curvature, Real(0.f)); }

}  // namespace rayknit::RAYKNIT_TARGET
