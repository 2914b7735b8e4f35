#pragma once

#include <optional>
#include <span>
#include <vector>

#include "rayknit/bundle/sparse/prior_fit.h"
#include "rayknit/georef/measurements.h"
#include "rayknit/georef/summary.h"
#include "rayknit/scene/model.h"

namespace rayknit::georef {

/// Returns whether the cameras look at the sky after `rotation` is applied to the world.
bool looks_upward(const Bundle& bundle, const Rotation& rotation);

/// The GPS positions of a model's images in a local frame, with deviations that follow from their residuals.
class GpsPriors {
 public:
  /// Refers to `measurements` and to the names in `model`.
  GpsPriors(const Model& model, const Measurements& measurements, Vec3d geodetic_origin);

  /// Returns the number of fixes that are not repeated.
  [[nodiscard]] std::size_t count_distinct_fixes() const;
  /// Returns whether horizontal deviations are below half of those that structure from motion assumes.
  [[nodiscard]] bool has_precise_plan() const;
  /// Returns whether the vertical residuals have a significant curvature across the flight.
  [[nodiscard]] bool shows_dome(const Bundle& bundle) const;

  /// Returns the similarity from the bundle to the local frame, or nothing if the positions do not determine a scale.
  /// What they leave undetermined follows from the bundle's z axis if `is_upright`, and otherwise from the cameras'
  /// orientations. Throws InputError if the positions fit only with latitude and longitude exchanged.
  [[nodiscard]] std::optional<Similarity> fit_frame(const Bundle& bundle, bool is_upright) const;

  /// Estimates the deviations and the outliers from the residuals of `bundle`, and with `estimates_offset` their common
  /// offset. Returns the largest factor by which a deviation has decreased.
  double update_weights(const Bundle& bundle, bool estimates_offset);

  /// Returns the prior of each image whose fix is used, with the offset added.
  [[nodiscard]] std::vector<std::optional<PositionPrior>> list_priors() const;
  /// Returns those priors with the centers of their cameras.
  [[nodiscard]] std::vector<sparse::PriorMatch> list_matches(const Bundle& bundle) const;
  [[nodiscard]] std::vector<GpsResidual> list_residuals(const Bundle& bundle) const;
  /// Returns whether the fix of an entry of list_residuals() is a gross error.
  [[nodiscard]] bool is_outlier(std::size_t index) const { return entries_[index].is_outlier; }

 private:
  struct Entry {
    std::size_t image_index;
    const std::string* image_name;
    const GpsFix* fix;
    Vec3d position;
    /// That of the prior, and the smaller one of the residuals.
    Accuracy deviation, noise = deviation;
    bool is_outlier = false;

    [[nodiscard]] bool is_used() const { return !fix->is_repeated && !is_outlier; }
  };

  [[nodiscard]] Vec3d compute_residual(const Bundle& bundle, const Entry& entry) const;
  double update_deviations(const Bundle& bundle, bool has_stated_accuracy);
  void reject_swapped_angles(const Bundle& bundle, const std::optional<Similarity>& fit) const;

  std::size_t image_count_;
  std::vector<Entry> entries_;
  Vec3d offset_{0, 0, 0};
};

}  // namespace rayknit::georef
