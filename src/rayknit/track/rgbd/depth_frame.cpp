#include "rayknit/track/rgbd/depth_frame.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"
#include "rayknit/geometry/camera.h"

namespace rayknit::rgbd {
namespace {

constexpr int max_base_width = 400;
constexpr std::size_t min_view_pixel_count = 3000;
constexpr int min_frame_side = 16;
constexpr int max_frame_side = 8192;
/// The cameras of one RGB-D sensor are centimetres apart.
constexpr double max_colour_distance_m = 0.5;
/// Number of padding rows above and below each plane.
constexpr int padding_row_count = 3;

void check_camera(const Pinhole& camera, const char* name) {
  if (min(camera.width, camera.height) < min_frame_side || max(camera.width, camera.height) > max_frame_side) {
    throw InputError(fmt::format("the {} camera is {} x {}, and must have {} to {} pixels per side", name, camera.width,
                                 camera.height, min_frame_side, max_frame_side));
  }
  if (!std::isfinite(camera.fx + camera.fy + camera.cx + camera.cy) || min(abs(camera.fx), abs(camera.fy)) < 1) {
    throw InputError(
        fmt::format("the {} camera has fx={}, fy={}, cx={} and cy={}, which must be finite and in pixels, with |fx| "
                    "and |fy| at least 1",
                    name, camera.fx, camera.fy, camera.cx, camera.cy));
  }
}

Camera validate_distorted_camera(const Camera& distorted_camera, const Pinhole& camera, const char* name) {
  if (distorted_camera.width == camera.width && distorted_camera.height == camera.height &&
      std::ssize(distorted_camera.parameters) == get_parameter_count(distorted_camera.model)) {
    return distorted_camera;
  }
  throw InputError(fmt::format(
      "{} is {} x {} with {} parameters, and must be {} x {} like its camera, with the {} parameters of its model",
      name, distorted_camera.width, distorted_camera.height, distorted_camera.parameters.size(), camera.width,
      camera.height, get_parameter_count(distorted_camera.model)));
}

/// Drops the remainder pixels at the right and bottom edges.
Pinhole downsample_camera(const Pinhole& camera, int factor) {
  return {camera.width / factor, camera.height / factor, camera.fx / factor,
          camera.fy / factor,    camera.cx / factor,     camera.cy / factor};
}

int compute_pitch(const Pinhole& camera) {
  return (camera.width + 2 + max_lane_count - 1) / max_lane_count * max_lane_count;
}
std::size_t compute_plane_size(const Pinhole& camera) {
  return std::size_t{1} * compute_pitch(camera) * (camera.height + 2 * padding_row_count);
}

}  // namespace

DepthFrame::DepthFrame(const Context& context, const RgbdSensor& sensor, double max_depth_m)
    : context_(context),
      sensor_(sensor),
      max_depth_m_(static_cast<float>(min(max_depth_m, 1e6))),
      downsample_factor_((sensor.depth_camera.width - 1) / max_base_width + 1) {
  const Pinhole& camera = sensor.depth_camera;
  check_camera(camera, "depth");
  if (!(sensor.units_per_metre > 0 && std::isfinite(sensor.units_per_metre))) {
    throw InputError(fmt::format("`units_per_metre` is {}, and must be positive", sensor.units_per_metre));
  }
  if (!(max_depth_m > 0)) throw InputError(fmt::format("`max_depth_m` is {}, and must be positive", max_depth_m));
  downsample_factor_ = min(downsample_factor_, camera.height / min_frame_side);
  base_camera_ = downsample_camera(camera, downsample_factor_);
  if (sensor.depth_lens)
    depth_undistorter_.emplace(context, validate_distorted_camera(*sensor.depth_lens, camera, "depth_lens"), camera);
  depths_m_ = {context, camera.pixels() + 4 * max_lane_count};
  image_.width = camera.width;
  image_.height = camera.height;
  image_.camera = to_intrinsics(camera);
  image_.depths = depths_m_.data();
  if (const auto [x, y, z] = sensor.colour_position_m; !(norm(sensor.colour_position_m) <= max_colour_distance_m)) {
    throw InputError(fmt::format("`colour_position_m` is ({}, {}, {}), and must be in metres and within {} m of zero",
                                 x, y, z, max_colour_distance_m));
  }
  image_.colour_position = cast<float>(sensor.colour_position_m);
  base_colours_ = {context, base_camera_.pixels() + max_lane_count};

  std::size_t size = 0;
  for (int i = 0; i < level_count; ++i) size += compute_plane_size(downsample_camera(base_camera_, 1 << i));
  planes_ = {context, 5 * size + compute_plane_size(base_camera_)};
  photometric_planes_ = {context, 2 * size};
  const auto allocate_plane = [](auto*& next, const Pinhole& plane_camera) {
    return std::exchange(next, next + compute_plane_size(plane_camera)) +
           padding_row_count * compute_pitch(plane_camera);
  };
  float* plane = planes_.data();
  Float4* photometric_plane = photometric_planes_.data();
  unfiltered_depths_ = allocate_plane(plane, base_camera_);
  for (int i = 0; i < level_count; ++i) {
    const Pinhole level_camera = downsample_camera(base_camera_, 1 << i);
    levels_.at(i) = {.width = level_camera.width,
                     .height = level_camera.height,
                     .pitch = compute_pitch(level_camera),
                     .camera = to_intrinsics(level_camera),
                     .depths = allocate_plane(plane, level_camera),
                     .intensities = allocate_plane(plane, level_camera),
                     .normals = {allocate_plane(plane, level_camera), allocate_plane(plane, level_camera),
                                 allocate_plane(plane, level_camera)},
                     .photometric = allocate_plane(photometric_plane, level_camera)};
    references_.at(i) = allocate_plane(photometric_plane, level_camera);
  }
}

void DepthFrame::prepare_colour(const Photo& colour) {
  const Pinhole& sensor_camera = sensor_.colour_camera;
  const Pinhole camera =
      sensor_camera.width > 0 ? sensor_camera : sensor_.depth_camera.resized(colour.width, colour.height);
  check_camera(camera, "colour");
  if (colour.width != camera.width || colour.height != camera.height) {
    throw InputError(fmt::format("the colour is {} x {}, and its camera is {} x {}", colour.width, colour.height,
                                 camera.width, camera.height));
  }
  if (colour.width == image_.colour_width && colour.height == image_.colour_height) return;
  if (const std::optional<Camera>& distorted_camera =
          sensor_camera.width > 0 ? sensor_.colour_lens : sensor_.depth_lens) {
    colour_undistorter_.emplace(context_,
                                sensor_camera.width > 0
                                    ? validate_distorted_camera(*distorted_camera, camera, "colour_lens")
                                    : distorted_camera->resized(camera.width, camera.height),
                                camera);
    undistorted_colours_ = {context_, colour.pixels()};
  }
  image_.colour_width = image_.colour_pitch = colour.width;
  image_.colour_height = colour.height;
  image_.colour_camera = to_intrinsics(camera);
}

template <class T>
void DepthFrame::upload(const Image<T>& depth, const Photo& colour) {
  if (depth.width != image_.width || depth.height != image_.height || depth.channels != 1) {
    throw InputError(
        fmt::format("the depth is {} x {} with {} channels, and must be {} x {} like its camera, with 1 channel",
                    depth.width, depth.height, depth.channels, image_.width, image_.height));
  }
  if (colour.pixels() > 0) prepare_colour(colour);
  // Colour and depth share one upload, since waking the copy threads takes as long as the copy.
  const std::array parts = {std::as_bytes(std::span(colour.values)), std::as_bytes(std::span(depth.values))};
  const std::array starts = {std::size_t{0}, (parts[0].size() + sizeof(Float4) - 1) / sizeof(Float4)};
  const std::size_t float4_count = starts[1] + parts[1].size() / sizeof(Float4) + 1;
  if (raw_frame_.size() < float4_count + max_lane_count) raw_frame_ = {context_, float4_count + max_lane_count};
  raw_frame_.upload_from(float4_count, [&](std::size_t begin, std::size_t end, Float4* destination) {
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::size_t first = max(begin, starts.at(i));
      const std::size_t offset = (first - starts.at(i)) * sizeof(Float4);
      if (first >= end || offset >= parts.at(i).size()) continue;
      std::memcpy(destination + (first - begin), &parts.at(i)[offset],
                  min((end - first) * sizeof(Float4), parts.at(i).size() - offset));
    }
  });

  using Kernel = ConvertDepthToMetres<T>;
  const int pixel_count = static_cast<int>(depth.pixels());
  Scratch scratch(context_.get_arena());
  float* metres = depth_undistorter_ ? scratch.allocate<float>(pixel_count + max_lane_count) : depths_m_.data();
  launch_warps(context_, (pixel_count + Kernel::pixels_per_item - 1) / Kernel::pixels_per_item,
               Kernel{.input = reinterpret_cast<const T*>(raw_frame_.data() + starts[1]),
                      .pixel_count = pixel_count,
                      .metres_per_unit = static_cast<float>(1 / sensor_.units_per_metre),
                      .max_depth = max_depth_m_,
                      .output = metres});
  if (depth_undistorter_) depth_undistorter_->resample_depth(metres, depths_m_.data());

  const Rgba* colours = colour.pixels() > 0 ? reinterpret_cast<const Rgba*>(raw_frame_.data()) : nullptr;
  if (colours != nullptr && colour_undistorter_) {
    colour_undistorter_->resample_image(colours, undistorted_colours_.data());
    colours = undistorted_colours_.data();
  }
  image_.colours = reinterpret_cast<const std::int32_t*>(colours);
}

void DepthFrame::upload(const RgbdFrame& frame) {
  std::visit([&](const auto& depth) { upload(depth, frame.colour); }, frame.depth);
}

void DepthFrame::resample_colours(int factor, Rgba* colours) const {
  const Pinhole camera = downsample_camera(sensor_.depth_camera, factor);
  // A bilinear sample averages two pixels along each axis.
  const int tap_count = static_cast<int>(clamp(std::round(abs(image_.colour_camera.fx / camera.fx) / 2), 1, 3));
  launch(context_, {camera.width, camera.height},
         ResampleColours{.image = image_,
                         .camera = to_intrinsics(camera),
                         .width = camera.width,
                         .factor = factor,
                         .tap_count = tap_count,
                         .colours = reinterpret_cast<std::int32_t*>(colours)});
}

Pinhole DepthFrame::get_level_camera(int level) const { return downsample_camera(base_camera_, 1 << level); }

int DepthFrame::get_view_level() const {
  int level = level_count - 1;
  while (level > 0 && get_level_camera(level).pixels() < min_view_pixel_count) --level;
  return level;
}

void DepthFrame::build_pyramid() {
  const auto get_grid = [](const PyramidLevel& level) { return Grid{level.width, level.height}; };
  PyramidLevel base_level = levels_[0];
  base_level.depths = unfiltered_depths_;
  if (image_.colours != nullptr) resample_colours(downsample_factor_, base_colours_.data());
  launch(context_, get_grid(base_level),
         DownsampleLevel{.factor = downsample_factor_,
                         .depths = image_.depths,
                         .pitch = image_.width,
                         .intensities = nullptr,
                         .colours = reinterpret_cast<const std::int32_t*>(get_base_colours()),
                         .output = base_level});
  launch(context_, get_grid(base_level), ApplyBilateralFilter{unfiltered_depths_, levels_[0]});
  for (int i = 1; i < level_count; ++i) {
    const PyramidLevel& finer = levels_.at(i - 1);
    launch(context_, get_grid(get_level(i)),
           DownsampleLevel{.factor = 2,
                           .depths = finer.depths,
                           .pitch = finer.pitch,
                           .intensities = finer.intensities,
                           .colours = nullptr,
                           .output = get_level(i)});
  }
  ComputeGradients kernel{};
  std::ranges::copy(levels_, kernel.levels);
  launch(context_, {base_level.width, base_level.height, level_count}, kernel);
}

void DepthFrame::store_photometric_reference() {
  for (int i = 0; i < level_count; ++i) std::swap(levels_.at(i).photometric, references_.at(i));
}

}  // namespace rayknit::rgbd
