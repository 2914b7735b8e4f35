#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace rayknit {

enum class Quality { fast, balanced, best };
inline constexpr std::array<std::string_view, 3> quality_names = {"fast", "balanced", "best"};

/// The matching cost of a window in one source view.
enum class Cost {
  /// Normalized cross-correlation, weighted by color similarity.
  ncc,
  /// Gipuma's truncated differences of gray values and their gradients.
  gradient,
  /// The same differences of colors.
  colour_gradient,
  /// The fraction of pixels whose relation to the center (darker, similar or brighter) differs between the two views.
  census,
};
inline constexpr std::array<std::string_view, 4> cost_names = {"ncc", "gradient", "colour-gradient", "census"};

/// The combination of the source views' costs.
enum class Combine {
  /// The mean of the `best_n` lowest costs.
  best_n,
  /// The mean of all costs.
  all,
  /// The mean of all costs, each truncated at 1.5 times the lowest.
  good,
};
inline constexpr std::array<std::string_view, 3> combine_names = {"best-n", "all", "good"};

inline constexpr int max_window_size = 31;

/// Changing any of the first four members selects a general matching kernel, which is slower than the default one.
struct MatchOptions {
  Cost cost = Cost::ncc;
  Combine combine = Combine::best_n;
  int best_n = 1;
  /// The window's side in pixels at full resolution; must be odd. If unset, it is 9 for `ncc` and otherwise 15.
  std::optional<int> window_size = {};
  /// The number of sweeps in each round. If unset, it depends on the pyramid level and the quality.
  std::optional<int> iterations = {};
  /// If true, a pixel is rejected if most of its window has nearly the same gray value.
  bool texture_check = false;
  /// A pixel whose confidence is below this value, from 0 to 1, is rejected. Higher values trade coverage for accuracy.
  double min_confidence = 0;

  /// Returns whether these options need the general matching kernel.
  [[nodiscard]] bool is_general() const {
    return cost != Cost::ncc || combine != Combine::best_n || best_n != 1 || window_size;
  }
  [[nodiscard]] int window_radius() const { return window_size.value_or(cost == Cost::ncc ? 9 : 15) / 2; }
};

struct StereoOptions {
  Quality quality = Quality::balanced;
  std::uint32_t seed = 0;
  MatchOptions matching = {};
};

struct ViewOptions {
  /// Bounds on the angle between the optical axes of a view and of each of its sources.
  double min_angle_deg = 0;
  double max_angle_deg = 180;
  /// Bounds on all depths, in the model's unit. An unset bound is derived from the sparse points.
  std::optional<double> depth_min = {};
  std::optional<double> depth_max = {};
};

}  // namespace rayknit
