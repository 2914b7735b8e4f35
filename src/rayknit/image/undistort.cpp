#include "rayknit/image/undistort.h"

#include <fmt/format.h>

#include <numbers>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"
#include "rayknit/image/kernel_args.h"

namespace rayknit {
namespace {

/// In a smaller image, stereo's matching window does not fit at the coarser pyramid levels.
constexpr int min_undistorted_side = 16;

/// Returns the largest crop of `pinhole` in which the principal point has the same relative position as in `camera`,
/// as in COLMAP's undistortion. A centered principal point thus stays centered, which some programs assume.
Pinhole crop_to_relative_principal_point(Pinhole pinhole, const Camera& camera) {
  const auto crop_axis = [](int& size, double& center, double fraction) {
    if (!(fraction > 0 && fraction < 1)) return;
    size = static_cast<int>(min(center / fraction, (size - center) / (1 - fraction)) + 1e-9);
    center = fraction * size;
  };
  if (camera.is_pinhole()) return pinhole;
  crop_axis(pinhole.width, pinhole.cx, camera.paraxial().cx / camera.width);
  crop_axis(pinhole.height, pinhole.cy, camera.paraxial().cy / camera.height);
  return pinhole;
}

Pinhole compute_target_camera(std::uint32_t camera_id, const Camera& camera, int max_image_size, double scale) {
  if (std::max(camera.width, camera.height) > max_image_side) {
    throw InputError(fmt::format("camera {} has {} x {} pixels; the limit is {} per side", camera_id, camera.width,
                                 camera.height, max_image_side));
  }
  const Pinhole full_size = crop_to_relative_principal_point(compute_undistorted_pinhole(camera), camera);
  if (max_image_size > 0)
    scale = std::min(scale, static_cast<double>(max_image_size) / std::max(full_size.width, full_size.height));
  const auto width = static_cast<int>(std::lround(scale * full_size.width));
  const auto height = static_cast<int>(std::lround(scale * full_size.height));
  if (std::min(width, height) < min_undistorted_side) {
    throw InputError(
        fmt::format("the undistorted images of camera {} have {} x {} pixels, and stereo needs at least {} per side; "
                    "check the camera's parameters and `max_image_size`",
                    camera_id, width, height, min_undistorted_side));
  }
  return full_size.resized(width, height);
}

}  // namespace

Model undistort_model(const Threads& threads, Model model, int max_image_size, double scale) {
  const std::map<std::uint32_t, Camera> source_cameras = model.cameras;
  std::map<std::uint32_t, Camera*> used_cameras;
  for (const PosedImage& image : model.images) used_cameras[image.camera_id] = &model.cameras.at(image.camera_id);
  const std::vector cameras(used_cameras.begin(), used_cameras.end());
  threads.for_each(cameras.size(), [&](std::size_t i) {
    const auto [id, camera] = cameras[i];
    *camera = Camera::from(compute_target_camera(id, *camera, max_image_size, scale));
  });
  // Other programs reject a workspace that has a distorted camera, even an unused one.
  for (auto& [id, camera] : model.cameras) camera = Camera::from(camera.paraxial());

  threads.for_each(model.images.size(), [&](std::size_t i) {
    const Camera& source = source_cameras.at(model.images[i].camera_id);
    const Pinhole target = model.cameras.at(model.images[i].camera_id).paraxial();
    if (source.is_pinhole() && source.paraxial() == target) return;
    for (Keypoint& keypoint : model.images[i].keypoints) {
      const std::optional<Vec3d> ray = source.ray(keypoint.pixel);
      keypoint.pixel = ray ? target.project(*ray) : Vec2d{-1, -1};
    }
  });
  return model;
}

double compute_max_field_angle(const Camera& camera) {
  if (camera.model == CameraModel::equirectangular) return std::numbers::pi;
  const auto project_angle = [&](double angle) {
    return camera.project({std::sin(angle), 0, std::cos(angle)}).value_or(Vec2d{-1e300, 0}).x;
  };
  constexpr double step = std::numbers::pi / 720;
  double angle = 0;
  while (angle < std::numbers::pi && project_angle(angle + step) > project_angle(angle)) angle += step;
  return angle;
}

// Every camera model is evaluated in double precision on a lattice. Between lattice points, which are four pixels
// apart, the interpolation error is about 0.01 pixels even for a fisheye camera.
Undistorter::Undistorter(const Context& context, const Camera& source, const Pinhole& target,
                         const Rotation& target_from_source)
    : context_(context),
      source_size_{source.width, source.height},
      target_(target),
      wraps_horizontally_(source.model == CameraModel::equirectangular),
      tap_count_(std::max(static_cast<int>(std::ceil(source.paraxial().fx / target.fx - 0.01)), 1)),
      lattice_width_(target.width / remap_lattice_spacing + 2) {
  const double min_cosine = target_from_source.w == 1 ? -1 : std::cos(compute_max_field_angle(source));
  Image<float> lattice(lattice_width_, target.height / remap_lattice_spacing + 2, 2);
  context.threads().for_each(lattice.height, [&](int y) {
    for (int x = 0; x < lattice.width; ++x) {
      const Vec3d ray =
          target_from_source.inverse() * target.ray({1. * x * remap_lattice_spacing, 1. * y * remap_lattice_spacing});
      const Vec2d pixel =
          (ray.z >= min_cosine * norm(ray) ? source.project(ray) : std::nullopt).value_or(Vec2d{-1e6, -1e6});
      lattice.at(x, y, 0) = static_cast<float>(pixel.x - 0.5);
      lattice.at(x, y, 1) = static_cast<float>(pixel.y - 0.5);
    }
  });
  lattice_ = Buffer<float>(context, lattice.values.size());
  lattice_.upload(lattice.values);
}

template <class Pixel>
void Undistorter::launch_remap(const Pixel* input, Pixel* output, int tap_count) const {
  launch(context_, {target_.width, target_.height},
         RemapImage<Pixel>{.input = input,
                           .input_width = source_size_.x,
                           .input_height = source_size_.y,
                           .lattice_x = lattice_.data(),
                           .lattice_y = lattice_.data() + lattice_.size() / 2,
                           .lattice_width = lattice_width_,
                           .wraps_horizontally = wraps_horizontally_,
                           .tap_count = tap_count,
                           .output = output,
                           .output_width = target_.width});
}

void Undistorter::resample_image(const Rgba* input, Rgba* output) const { launch_remap(input, output, tap_count_); }

void Undistorter::resample_image(const std::uint16_t* input, std::uint16_t* output) const {
  launch_remap(input, output, tap_count_);
}

bool Undistorter::has_mask(const Rgba* output) const {
  return reduce(context_, {target_.width, target_.height}, CountMaskedPixels{output, target_.width}).front() > 0;
}

void Undistorter::resample_depth(const float* input, float* output) const {
  launch_remap(reinterpret_cast<const std::uint32_t*>(input), reinterpret_cast<std::uint32_t*>(output), 0);
}

Photo Undistorter::operator()(const Photo& photo, const Rgba* device_copy) const {
  Photo result(target_.width, target_.height);
  if (!context_.on_gpu()) {
    resample_image(photo.values.data(), result.values.data());
    return result;
  }
  Buffer<Rgba> input;
  if (device_copy == nullptr) {
    input = Buffer<Rgba>(context_, photo.pixels());
    input.upload(photo.values);
  }
  const Buffer<Rgba> output(context_, target_.pixels());
  resample_image(device_copy != nullptr ? device_copy : input.data(), output.data());
  output.download(result.values);
  return result;
}

}  // namespace rayknit
