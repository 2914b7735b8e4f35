#include "rayknit/pipeline/stages/texture_views.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "rayknit/image/undistort.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/photo.h"
#include "rayknit/mesh/simplify.h"
#include "rayknit/mesh/texture/texture_mesh.h"
#include "rayknit/pipeline/stages/view_photos.h"
#include "rayknit/track/rgbd/depth_frame.h"

namespace rayknit::pipeline {
namespace {

using PhotoConsumer = std::function<void(std::size_t, Photo)>;

texturing::TextureView make_texture_view(const PosedImages& images, const StereoPlan& plan, std::size_t view_index) {
  const StereoView& view = plan.views[view_index];
  return {compute_full_size_camera(view.camera, images.get_camera(plan.faces[view_index].image_index)), view.camera,
          view.camera_from_world};
}

/// Returns the angle in radians by which the image of a scene at `depth` moves between two poses, at most.
double compute_image_motion(const Pose& world_from_first, const Pose& world_from_second, double depth) {
  const Pose motion = world_from_first.inverse() * world_from_second;
  return norm(motion.rotation.vector()) + norm(motion.translation) / depth;
}

/// Reads the frames of a recording as texture views.
class RecordingViewReader {
 public:
  RecordingViewReader(const Context& context, const Recording& recording, std::vector<std::size_t> frame_indices)
      : context_(context),
        recording_(select_full_size_color(recording, frame_indices)),
        frame_indices_(std::move(frame_indices)),
        depth_frame_(context, recording.sensor, INFINITY) {
    const RgbdSensor& sensor = recording_.sensor;
    Pinhole stored_camera = sensor.colour_camera;
    std::optional<Camera> distorted_camera = sensor.colour_lens;
    if (stored_camera.width == 0) {
      const PhotoHeader header = read_photo_header(recording.frames[frame_indices_.front()].colour);
      stored_camera = sensor.depth_camera.resized(header.width, header.height);
      distorted_camera = sensor.depth_lens.transform(
          [&](const Camera& camera) { return camera.resized(header.width, header.height); });
    }
    // Some data sets store mirrored images, and have a negative focal length.
    const auto [width, height, fx, fy, cx, cy] = stored_camera;
    camera_ = {width, height, abs(fx), abs(fy), fx < 0 ? width - cx : cx, fy < 0 ? height - cy : cy};
    if (distorted_camera || camera_ != stored_camera)
      undistorter_.emplace(context, distorted_camera.value_or(Camera::from(stored_camera)), camera_);
  }

  [[nodiscard]] std::vector<texturing::TextureView> list_views() const {
    // The depths only weight the views, for which the parallax between the two cameras is negligible.
    const Pose colour_from_depth{{}, -recording_.sensor.colour_position_m};
    std::vector<texturing::TextureView> views;
    for (const std::size_t i : frame_indices_)
      views.push_back({camera_, recording_.sensor.depth_camera,
                       colour_from_depth * recording_.frames[i].world_from_camera->inverse()});
    return views;
  }

  void read_photos(std::span<const int> view_indices, const PhotoConsumer& consume) {
    std::vector<RgbdFrame> frames(view_indices.size());
    context_.threads().for_each(
        frames.size(), [&](std::size_t i) { frames[i] = read_frame(recording_, frame_indices_[view_indices[i]]); });
    depths_.clear();
    for (std::size_t i = 0; i < frames.size(); ++i) {
      Photo& photo = frames[i].colour;
      if (photo.width != camera_.width || photo.height != camera_.height) {
        io::throw_file_error(recording_.frames[frame_indices_[view_indices[i]]].colour,
                             fmt::format("it is {} x {}, and the other color images are {} x {}", photo.width,
                                         photo.height, camera_.width, camera_.height));
      }
      depths_.emplace(view_indices[i], std::move(frames[i].depth));
      consume(view_indices[i], undistorter_ ? (*undistorter_)(photo) : std::move(photo));
    }
  }

  /// The view must be among those of the last call of read_photos().
  Buffer<float> read_depth(int view_index) {
    depth_frame_.upload({std::move(depths_.at(view_index))});
    Buffer<float> depth(context_, recording_.sensor.depth_camera.pixels());
    context_.backend().copy(depth.data(), depth_frame_.get_image().depths, depth.size() * sizeof(float));
    return depth;
  }

 private:
  const Context& context_;
  Recording recording_;
  std::vector<std::size_t> frame_indices_;
  rgbd::DepthFrame depth_frame_;
  Pinhole camera_;
  std::optional<Undistorter> undistorter_;
  std::map<int, SensorDepth> depths_;
};

}  // namespace

Pinhole compute_full_size_camera(const Pinhole& view_camera, const Camera& photo_camera) {
  if (photo_camera.is_pinhole() && !is_wide_angle(photo_camera)) return photo_camera.paraxial();
  const double max_scale = 1. * max_image_side / max(view_camera.width, view_camera.height);
  const double scale = clamp(photo_camera.paraxial().fx / view_camera.fx, 1., max_scale);
  const auto scale_side = [&](int side) { return static_cast<int>(std::lround(scale * side)); };
  return view_camera.resized(scale_side(view_camera.width), scale_side(view_camera.height));
}

texturing::TextureViews make_photo_texture_views(const Context& context, const PosedImages& images,
                                                 const StereoPlan& plan, MapReaders maps) {
  texturing::TextureViews result;
  std::vector<int> plan_indices;
  std::vector<Pinhole> cameras;
  for (std::size_t i = 0; i < plan.views.size(); ++i) {
    const texturing::TextureView view = make_texture_view(images, plan, i);
    cameras.push_back(view.camera);
    // A reference image without sources overlaps no other, or has a wrong pose.
    if (plan.views[i].sources.empty() && images.is_reference_image(plan.faces[i].image_index)) continue;
    plan_indices.push_back(static_cast<int>(i));
    result.views.push_back(view);
  }
  const auto list_plan_indices = [plan_indices](std::span<const int> view_indices) {
    return view_indices | std::views::transform([&](int i) { return plan_indices[i]; }) |
           std::ranges::to<std::vector>();
  };
  const auto find_view_index = [plan_indices](std::size_t plan_index) {
    return static_cast<int>(std::ranges::lower_bound(plan_indices, static_cast<int>(plan_index)) -
                            plan_indices.begin());
  };
  const auto has_full_size_map = [](const texturing::TextureView& view) { return view.camera == view.depth_camera; };
  if (maps.read_photo && std::ranges::all_of(result.views, has_full_size_map)) {
    result.read_device_photos = [plan_indices, read_photo = std::move(maps.read_photo)](
                                    std::span<const int> view_indices, const texturing::DevicePhotoConsumer& consume) {
      for (const int view_index : view_indices) consume(view_index, read_photo(plan_indices[view_index]));
    };
  } else if (context.on_gpu()) {
    result.read_device_photos = [=, &context, &images, &plan](std::span<const int> view_indices,
                                                              const texturing::DevicePhotoConsumer& consume) {
      resample_views_on_device(context, images, plan.faces, cameras, list_plan_indices(view_indices),
                               [&](int plan_index, const Rgba* pixels, bool /*has_mask*/) {
                                 consume(find_view_index(plan_index), {pixels, cameras[plan_index].width});
                               });
    };
  } else {
    result.read_photos = [=, &context, &images, &plan](std::span<const int> view_indices,
                                                       const PhotoConsumer& consume) {
      resample_views(
          context, images, plan.faces, cameras, list_plan_indices(view_indices),
          [&](std::size_t plan_index, Photo photo) { consume(find_view_index(plan_index), std::move(photo)); });
    };
  }
  result.read_depth = [&plan, plan_indices, read_depth = std::move(maps.read_depth)](int view_index) {
    return plan.views[plan_indices[view_index]].sources.empty() ? Buffer<float>()
                                                                : read_depth(plan_indices[view_index]);
  };
  return result;
}

std::vector<std::size_t> select_texture_frames(const Recording& recording) {
  // With a field of view of about one radian, a surface then appears in several selected frames.
  constexpr double max_run_motion = 0.1;
  std::vector<std::size_t> usable_indices;
  for (std::size_t i = 0; i < recording.frames.size(); ++i) {
    if (recording.frames[i].world_from_camera && !recording.frames[i].colour.empty()) usable_indices.push_back(i);
  }
  const auto compute_motion = [&](std::size_t first, std::size_t second) {
    return compute_image_motion(*recording.frames[usable_indices[first]].world_from_camera,
                                *recording.frames[usable_indices[second]].world_from_camera,
                                max(recording.median_depth_m, 0.1));
  };
  std::vector<std::size_t> selected_indices;
  double min_speed = INFINITY;
  for (std::size_t i = 0, run_begin = 0; i < usable_indices.size(); ++i) {
    const std::size_t previous = i - min<std::size_t>(i, 1), next = min(i + 1, usable_indices.size() - 1);
    const double speed = compute_motion(previous, next) / static_cast<double>(max<std::size_t>(next - previous, 1));
    if (i == 0 || compute_motion(run_begin, i) > max_run_motion) {
      run_begin = i;
      selected_indices.emplace_back();
    } else if (speed >= min_speed) {
      continue;
    }
    min_speed = speed;
    selected_indices.back() = usable_indices[i];
  }
  return selected_indices;
}

texturing::TextureViews make_recording_texture_views(const Context& context, const Recording& recording) {
  std::vector<std::size_t> frame_indices = select_texture_frames(recording);
  if (frame_indices.empty())
    io::throw_file_error(recording.directory, "none of its frames has both a pose and a color image to texture from");
  const auto reader = std::make_shared<RecordingViewReader>(context, recording, std::move(frame_indices));
  return {reader->list_views(), std::bind_front(&RecordingViewReader::read_photos, reader),
          std::bind_front(&RecordingViewReader::read_depth, reader)};
}

std::size_t estimate_texture_stage_bytes(const Context& context, const PosedImages& images, const StereoPlan& plan,
                                         std::optional<std::size_t> triangle_count) {
  // With little overlap, a mesh has a triangle for about every 8 pixels. The default voxel size limits their number.
  constexpr std::size_t pixels_per_triangle = 8, triangles_per_view = 3000, min_view_count = 1000;
  std::vector<texturing::TextureView> views;
  std::size_t pixel_count = 0;
  for (std::size_t i = 0; i < plan.views.size(); ++i)
    pixel_count += views.emplace_back(make_texture_view(images, plan, i)).depth_camera.pixels();
  const std::size_t usual_count =
      min(pixel_count / pixels_per_triangle, triangles_per_view * max(views.size(), min_view_count));
  return estimate_texture_stage_bytes(context, views, triangle_count.value_or(usual_count));
}

std::size_t estimate_texture_stage_bytes(const Context& context, std::span<const texturing::TextureView> views,
                                         std::size_t triangle_count) {
  // A triangle has half a vertex, which has a tolerance. Simplification leaves about an eighth of the triangles.
  constexpr std::size_t bytes_per_triangle = sizeof(Triangle) + (sizeof(MeshVertex) + sizeof(float)) / 2;
  return max(triangle_count * bytes_per_triangle + meshing::estimate_simplification_bytes(context, triangle_count),
             texturing::estimate_min_texture_bytes(views, triangle_count / 8));
}

}  // namespace rayknit::pipeline
