#pragma once

// The matching costs of MatchOptions, over a square window of any size. The difference costs and the census cost are
// those of Gipuma (Galliani, Lasinger and Schindler, 2015).

#include "rayknit/compute/texture_grid.h"
#include "rayknit/stereo/kernels/pixels.h"
#include "rayknit/stereo/patch_match/kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// Returns a weighted sum of the two truncated differences, which is at most 2.8.
DEVICE Real combine_differences(Real value_difference, Real gradient_difference) {
  return 0.1f * min(value_difference, Real(10.f)) + 0.9f * min(gradient_difference * (1.f / 16), Real(2.f));
}

/// A reference window and its warped image in one source view.
template <class Pixels>
class GeneralWindow {
 public:
  DEVICE GeneralWindow(const GeneralCostParameters& parameters, const Matcher<main_sample_count>& matcher,
                       const Pixels& pixels, Int source, const SourceProjection& projection, AffineWarp<Real> warp,
                       Mask active)
      : parameters_(parameters),
        matcher_(matcher),
        pixels_(pixels),
        slot_(lookup(pixels.view.source_slot, source)),
        max_position_{lookup(pixels.view.source_width, source) - 1.f, lookup(pixels.view.source_height, source) - 1.f},
        center_{projection.point.x, projection.point.y},
        warp_(warp),
        active_(active) {}

  /// Returns 0 for a perfect match. The cost is at most 1, except for Cost::ncc, which is 1 minus the correlation.
  [[nodiscard]] OUT_OF_LINE_ON_CPU Real compute_cost() const {
    switch (parameters_.cost) {
      case Cost::ncc: return 1.f - compute_correlation();
      case Cost::census: return compute_census_cost();
      case Cost::gradient:
        return compute_weighted_mean([&](Offset offset) ALWAYS_INLINE { return compute_gray_difference(offset); });
      default:
        return compute_weighted_mean([&](Offset offset) ALWAYS_INLINE { return compute_color_difference(offset); });
    }
  }

 private:
  DEVICE void for_each_sample(auto body) const {
    NO_UNROLL
    for (int y = -parameters_.radius; y <= parameters_.radius; y += parameters_.stride) {
      NO_UNROLL
      for (int x = -parameters_.radius; x <= parameters_.radius; x += parameters_.stride) body(Offset{x, y});
    }
  }

  [[nodiscard]] DEVICE Real read_reference(Offset offset) const { return pixels_.read_gray(matcher_.grays, offset); }

  /// Returns a sample's position in the source view, clamped to the image.
  [[nodiscard]] DEVICE Vec2<Real> warp_offset(Offset offset) const {
    const auto x = static_cast<float>(offset.x), y = static_cast<float>(offset.y);
    return {min(max(center_.x + warp_.x.x * x + warp_.y.x * y, Real(0.f)), max_position_.x),
            min(max(center_.y + warp_.x.y * x + warp_.y.y * y, Real(0.f)), max_position_.y)};
  }

  [[nodiscard]] DEVICE Real read_source(Offset offset) const {
    const Vec2<Real> position = warp_offset(offset);
    Real value[1];
    sample<1>(matcher_.texture, slot_, {position.x + (margin_px + texel_center)},
              {position.y + (margin_px + texel_center)}, active_, value);
    return 255.f * value[0];
  }

  [[nodiscard]] DEVICE Real compute_weight(Offset offset) const {
    const Int color = pixels_.read_color(offset);
    const Real exponent = parameters_.cost == Cost::gradient ? 0.1f * abs(read_reference(offset) - read_reference({}))
                                                             : compute_color_distance(pixels_.read_color(), color);
    return select(is_opaque(color), exp_negative(exponent), Real(0.f));
  }

  [[nodiscard]] DEVICE Real compute_weighted_mean(auto compute_difference) const {
    Real sum = 0.f, total_weight = 1e-12f;
    for_each_sample([&](Offset offset) ALWAYS_INLINE {
      const Real weight = compute_weight(offset);
      sum += weight * compute_difference(offset);
      total_weight += weight;
    });
    return sum / (2.8f * total_weight);
  }

  [[nodiscard]] DEVICE Real compute_gray_difference(Offset offset) const {
    const Vec2<Real> position = warp_offset(offset);
    const Real x = position.x + (margin_px + texel_center), y = position.y + (margin_px + texel_center);
    Real values[5];
    sample<5>(matcher_.texture, slot_, {x, x - 1.f, x + 1.f, x, x}, {y, y, y, y - 1.f, y + 1.f}, active_, values);
    return combine_differences(abs(read_reference(offset) - 255.f * values[0]),
                               abs(read_reference({offset.x + 1, offset.y}) - read_reference({offset.x - 1, offset.y}) -
                                   255.f * (values[2] - values[1])) +
                                   abs(read_reference({offset.x, offset.y + 1}) -
                                       read_reference({offset.x, offset.y - 1}) - 255.f * (values[4] - values[3])));
  }

  [[nodiscard]] DEVICE Real compute_color_difference(Offset offset) const {
    const LevelView& level = pixels_.level;
    const Vec2<Real> position = warp_offset(offset);
    const Real x = select(active_, position.x, Real(0.f)), y = select(active_, position.y, Real(0.f));
    const auto subtract_colors = [&](int dx, int dy) ALWAYS_INLINE {
      const Int origin = slot_ * level.layer_size + (dy * level.pitch + dx);
      return unpack_color(pixels_.read_color({offset.x + dx, offset.y + dy})) -
             interpolate_bilinear(x, y, level.pitch, 1, level.pitch,
                                  [&](Int i) ALWAYS_INLINE { return unpack_color(gather(level.colors, origin + i)); });
    };
    const auto average_channels = [](Vec3<Real> difference) ALWAYS_INLINE {
      return (abs(difference.x) + abs(difference.y) + abs(difference.z)) * (1.f / 3);
    };
    return combine_differences(average_channels(subtract_colors(0, 0)),
                               average_channels(subtract_colors(1, 0) - subtract_colors(-1, 0)) +
                                   average_channels(subtract_colors(0, 1) - subtract_colors(0, -1)));
  }

  [[nodiscard]] DEVICE Real compute_census_cost() const {
    constexpr float dead_band = 2.5f;
    const auto get_sign = [](Real difference) ALWAYS_INLINE {
      return mask_to_real(difference > dead_band) - mask_to_real(difference < -dead_band);
    };
    const Real reference_center = read_reference({}), source_center = read_source({});
    Real sum = 0.f, sample_count = 0.f;
    for_each_sample([&](Offset offset) ALWAYS_INLINE {
      sum +=
          min(abs(get_sign(read_reference(offset) - reference_center) - get_sign(read_source(offset) - source_center)),
              Real(1.f));
      sample_count += 1.f;
    });
    return sum / sample_count;
  }

  [[nodiscard]] DEVICE Real compute_correlation() const {
    const Real reference_center = read_reference({}), source_center = read_source({});
    // These are weighted sums of the reference's values (a), of the source's values (b), and of their products.
    Real total_weight = 1e-12f, a = 0.f, b = 0.f, aa = 0.f, ab = 0.f, bb = 0.f;
    for_each_sample([&](Offset offset) ALWAYS_INLINE {
      const Real w = compute_weight(offset);
      const Real u = read_reference(offset) - reference_center;
      const Real v = read_source(offset) - source_center;
      total_weight += w;
      a += w * u;
      b += w * v;
      aa += w * u * u;
      ab += w * u * v;
      bb += w * v * v;
    });
    const auto compute_covariance = [&](Real product, Real first, Real second) ALWAYS_INLINE {
      return (product - first * second / total_weight) / total_weight + matcher_.noise_variance;
    };
    return compute_covariance(ab, a, b) /
           sqrt(max(compute_covariance(aa, a, a) * compute_covariance(bb, b, b), Real(1e-12f)));
  }

  const GeneralCostParameters& parameters_;
  const Matcher<main_sample_count>& matcher_;
  const Pixels& pixels_;
  Int slot_;
  Vec2<Real> max_position_, center_;
  AffineWarp<Real> warp_;
  Mask active_;
};

/// The costs of the sources that observe a point, in ascending order.
class SortedCosts {
 public:
  DEVICE SortedCosts() {
    UNROLL
    for (Real& cost : costs_) cost = no_cost;
  }

  DEVICE void insert(Real cost, Mask is_valid) {
    cost = select(is_valid, cost, Real(no_cost));
    UNROLL
    for (Real& entry : costs_) {
      const Real lower = min(entry, cost);
      cost = max(entry, cost);
      entry = lower;
    }
  }

  /// Returns the combination that `parameters` specifies, or `default_cost` if no cost was valid.
  [[nodiscard]] DEVICE Real combine_costs(const GeneralCostParameters& parameters, Real default_cost) const {
    const Real max_cost = parameters.combine == Combine::good ? 1.5f * costs_[0] : Real(no_cost);
    Real sum = 0.f, cost_count = 0.f;
    UNROLL
    for (int i = 0; i < max_selected_source_count; ++i) {
      const Mask is_used = costs_[i] < no_cost && Mask(parameters.combine != Combine::best_n || i < parameters.best_n);
      sum += select(is_used, min(costs_[i], max_cost), Real(0.f));
      cost_count += mask_to_real(is_used);
    }
    return select(cost_count > 0.f, sum / max(cost_count, Real(1.f)), default_cost);
  }

 private:
  static constexpr float no_cost = 1e9f;
  Real costs_[max_selected_source_count];
};

}  // namespace rayknit::RAYKNIT_TARGET
