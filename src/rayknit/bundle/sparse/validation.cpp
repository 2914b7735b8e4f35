#include "rayknit/bundle/sparse/validation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/compute/backend.h"
#include "rayknit/core/error.h"

namespace rayknit::sparse {
namespace {

bool has_finite_coordinates(Vec3d v) { return std::isfinite(v.x + v.y + v.z); }

std::string format_coordinates(Vec3d v) { return fmt::format("({}, {}, {})", v.x, v.y, v.z); }

/// Throws unless the member `member` of the `kind` element `index`, which is `value`, is an index below `count`.
void validate_index(const char* kind, std::size_t index, const char* member, std::int64_t value, std::size_t count) {
  if (value >= 0 && std::cmp_less(value, count)) return;
  throw InputError(fmt::format("{0} {1} refers to {2} {3}, which does not exist: the {2} count is {4}", kind, index,
                               member, value, count));
}

void validate_camera(const BundleCamera& camera, std::size_t index) {
  const int parameter_count = get_parameter_count(camera.model);
  if (std::ssize(camera.parameters) != parameter_count) {
    throw InputError(fmt::format("camera {} has {} parameters, and its model {} has {}", index,
                                 camera.parameters.size(), get_camera_model_name(camera.model), parameter_count));
  }
  if (!std::ranges::all_of(camera.parameters, [](double parameter) { return std::isfinite(parameter); })) {
    throw InputError(
        fmt::format("camera {} needs finite parameters, and has [{}]", index, fmt::join(camera.parameters, ", ")));
  }
  if (camera.distorts_measurements && camera.model != CameraModel::simple_radial) {
    throw InputError(fmt::format("camera {} sets distorts_measurements, which needs the model SIMPLE_RADIAL, not {}",
                                 index, get_camera_model_name(camera.model)));
  }
}

void validate_poses(const std::vector<BundlePose>& poses, const char* kind) {
  for (std::size_t i = 0; i < poses.size(); ++i) {
    const auto& [rotation, translation] = poses[i].pose;
    const double squared_length = square(rotation.w) + dot(rotation.axis, rotation.axis);
    if (!(abs(squared_length - 1) < 1e-6))
      throw InputError(fmt::format("{} {} needs a unit quaternion, and its norm is {}", kind, i, sqrt(squared_length)));
    if (!has_finite_coordinates(translation))
      throw InputError(
          fmt::format("{} {} needs a finite translation, and has {}", kind, i, format_coordinates(translation)));
  }
}

void validate_image(const Bundle& bundle, std::size_t index) {
  const BundleImage& image = bundle.images[index];
  validate_index("image", index, "camera", image.camera, bundle.cameras.size());
  validate_index("image", index, "frame", image.frame, bundle.frames.size());
  if (image.mount != no_mount) validate_index("image", index, "mount", image.mount, bundle.mounts.size());
  if (!image.prior || image.prior->is_valid()) return;
  const Mat3d& covariance = image.prior->covariance;
  throw InputError(
      fmt::format("image {} needs a finite prior with a symmetric positive definite covariance, and has position {} "
                  "and covariance ({}, {}, {})",
                  index, format_coordinates(image.prior->position), format_coordinates(covariance.x),
                  format_coordinates(covariance.y), format_coordinates(covariance.z)));
}

/// Returns the first index below `count` for which `predicate` is true, or `count`.
std::size_t find_first_index(const Threads& threads, std::size_t count, auto predicate) {
  constexpr std::size_t chunk_size = 4 * fill_chunk_size;
  std::vector<std::size_t> first_indices(count / chunk_size + 1, count);
  threads.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
    std::size_t i = begin;
    while (i < end && !predicate(i)) ++i;
    if (i < end) first_indices[begin / chunk_size] = i;
  });
  return std::ranges::min(first_indices);
}

ObservationOrder validate_observations(const Threads& threads, const Bundle& bundle) {
  const Array<BundleObservation>& observations = bundle.observations;
  const auto is_invalid = [&, image_count = bundle.images.size(), point_count = bundle.points.size()](std::size_t i) {
    const BundleObservation& observation = observations[i];
    return observation.image >= image_count || observation.point >= point_count ||
           !std::isfinite(observation.pixel.x + observation.pixel.y);
  };
  const auto is_invalid_or_unsorted = [&](std::size_t i) {
    return is_invalid(i) || (i > 0 && observations[i].point < observations[i - 1].point);
  };
  if (find_first_index(threads, observations.size(), is_invalid_or_unsorted) == observations.size())
    return ObservationOrder::by_point;
  const std::size_t index = find_first_index(threads, observations.size(), is_invalid);
  if (index == observations.size()) return ObservationOrder::unsorted;

  const BundleObservation& observation = observations[index];
  validate_index("observation", index, "image", observation.image, bundle.images.size());
  validate_index("observation", index, "point", observation.point, bundle.points.size());
  throw InputError(fmt::format("observation {} needs a finite pixel, and has ({}, {})", index, observation.pixel.x,
                               observation.pixel.y));
}

}  // namespace

void validate_options(const AdjustOptions& options) {
  const auto require_range = [](const char* name, double value, bool is_valid, const char* range) {
    if (!is_valid) throw InputError(fmt::format("`{}` is {}, and must be {}", name, value, range));
  };
  const double loss_scale_px = options.loss_scale_px;
  require_range("loss_scale_px", loss_scale_px, loss_scale_px >= 1e-6 && loss_scale_px <= 1e6, "from 1e-6 to 1e6");
  if (const auto& value = options.max_error_px) require_range("max_error_px", *value, *value > 0, "positive");
  if (const auto& value = options.slab_size)
    require_range("slab_size", *value, *value >= 256 && *value <= 1 << 26, "from 256 to 2^26");
  require_range("max_iterations", options.max_iterations, options.max_iterations >= 0, "at least 0");
  require_range("max_seconds", options.max_seconds, options.max_seconds >= 0, "at least 0");
  if (const auto& value = options.tolerance) require_range("tolerance", *value, *value >= 0, "at least 0");
}

ObservationOrder validate_bundle(const Threads& threads, const Bundle& bundle) {
  if (bundle.observations.empty()) throw InputError("there are no observations, so there is nothing to adjust");
  const std::size_t pose_count = bundle.frames.size() + bundle.mounts.size();
  if (max(bundle.observations.size(), bundle.points.size()) > max_bundle_observations ||
      max(bundle.images.size(), pose_count) > max_bundle_images) {
    throw InputError(
        fmt::format("the bundle has {} images, {} poses, {} observations and {} points; the limits are {} images or "
                    "poses, and {} observations or points",
                    bundle.images.size(), pose_count, bundle.observations.size(), bundle.points.size(),
                    max_bundle_images, max_bundle_observations));
  }
  for (std::size_t i = 0; i < bundle.cameras.size(); ++i) validate_camera(bundle.cameras[i], i);
  validate_poses(bundle.frames, "frame");
  validate_poses(bundle.mounts, "mount");
  for (std::size_t i = 0; i < bundle.images.size(); ++i) validate_image(bundle, i);
  for (std::size_t i = 0; i < bundle.constant_points.size(); ++i)
    validate_index("constant_points entry", i, "point", bundle.constant_points[i], bundle.points.size());

  const std::size_t index = find_first_index(threads, bundle.points.size(),
                                             [&](std::size_t i) { return !has_finite_coordinates(bundle.points[i]); });
  if (index < bundle.points.size())
    throw InputError(
        fmt::format("point {} needs finite coordinates, and has {}", index, format_coordinates(bundle.points[index])));
  return validate_observations(threads, bundle);
}

}  // namespace rayknit::sparse
