#include "rayknit/pipeline/input/inspect.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_hash.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/input/georeference_input.h"
#include "rayknit/pipeline/input/image_headers.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/stages/stereo_plan.h"

namespace rayknit::pipeline {
namespace {

void count_camera(Inspection& result, const Camera& camera) {
  ++result.camera_counts[fmt::format("{} {} x {}", get_camera_model_name(camera.model), camera.width, camera.height)];
}

/// Calls check(), and records an InputError in `result` instead of propagating it.
void record_input_error(Inspection& result, auto check) {
  try {
    check();
  } catch (const InputError& error) {
    result.errors.emplace_back(error.what());
  }
}

Inspection inspect_contents(const Context& context, PosedImages& images) {
  const Model& model = images.model;
  Inspection result;
  result.model_path = images.model_path;
  result.image_count = model.images.size();
  result.point_count = model.points.size();
  result.rig_count = model.rigs.size();
  for (const auto& [id, camera] : model.cameras) count_camera(result, camera);
  for (std::size_t i = 0; i < model.images.size(); ++i)
    result.megapixels += static_cast<double>(images.get_camera(i).paraxial().pixels()) / 1e6;
  record_input_error(result, [&] { find_masks(images, {}); });
  record_input_error(result, [&] {
    fit_cameras_to_images(context.threads(), images);
    images.read_photos(context, [](std::size_t, const Photo&) {});
  });
  // Without sparse points, plan_stereo() reads the images and would repeat their errors.
  const auto estimation = result.errors.empty() ? PointEstimation::for_each_view : PointEstimation::for_whole_model;
  if (result.errors.empty() || !model.points.empty())
    record_input_error(result, [&] { result.warnings = plan_stereo(context, images, {}, estimation).warnings; });
  return result;
}

std::string describe_camera_group(const CameraGroup& group, std::size_t photo_count) {
  const Camera& camera = group.camera;
  const std::string size =
      fmt::format("{} x {} in {} photo{}", camera.width, camera.height, photo_count, photo_count == 1 ? "" : "s");
  const std::string name = group.device.empty() ? size : fmt::format("{} {}", group.device, size);
  if (group.source == IntrinsicsSource::unknown) return name + ", unknown focal length";
  return fmt::format("{}, focal length {:.0f} px from the {}", name, camera.paraxial().fx,
                     group.source == IntrinsicsSource::given ? "calibration" : "metadata");
}

/// `hashes` has an element for each image.
void report_duplicate_photos(const PosedImages& images, std::span<const std::uint64_t> hashes, Inspection& result) {
  std::map<std::uint64_t, std::size_t> first_indices;
  for (std::size_t i = 0; i < hashes.size(); ++i) {
    if (const auto [entry, is_new] = first_indices.try_emplace(hashes[i], i); !is_new) {
      result.warnings.push_back(
          fmt::format("{} is a duplicate of {}", images.model.images[i].name, images.model.images[entry->second].name));
    }
  }
  if (first_indices.size() == 1)
    result.errors.push_back(fmt::format("all {} photos are duplicates of one image", hashes.size()));
}

Inspection inspect_contents(const Context& context, UnposedImages& photos) {
  PosedImages& images = photos.images;
  Inspection result;
  result.layout = "photos";
  result.image_count = photos.graph.images.size();
  result.gps_position_count =
      std::ranges::count_if(photos.graph.images, [](const auto& image) { return image.gps_position.has_value(); });
  std::vector<std::size_t> photo_counts(photos.graph.cameras.size());
  for (const ViewGraphImage& image : photos.graph.images) ++photo_counts[image.camera_index];
  for (std::size_t i = 0; i < photo_counts.size(); ++i)
    ++result.camera_counts[describe_camera_group(photos.graph.cameras[i], photo_counts[i])];
  for (std::size_t i = 0; i < result.image_count; ++i)
    result.megapixels += static_cast<double>(images.get_camera(i).paraxial().pixels()) / 1e6;
  record_input_error(result, [&] { find_masks(images, {}); });
  result.warnings = images.warnings;
  record_input_error(result, [&] {
    const georef::Measurements measurements = read_measurements(context.threads(), images, {}, {}, result.warnings);
    result.control_point_count =
        std::ranges::count_if(measurements.points, [](const MarkedPoint& point) { return point.position.has_value(); });
  });
  record_input_error(result, [&] {
    std::vector<std::uint64_t> hashes(result.image_count);
    images.read_photos(context, [&](std::size_t i, const Photo& photo) {
      hashes[i] = io::hash_bytes(std::as_bytes(std::span(photo.values)));
    });
    report_duplicate_photos(images, hashes, result);
  });
  return result;
}

Inspection inspect_contents(const Context& context, const io::VideoSequence& sequence) {
  Inspection result;
  result.layout = sequence.layout;
  count_camera(result, sequence.camera.camera);
  if (sequence.camera.second) count_camera(result, sequence.camera.second->camera);
  result.warnings = sequence.warnings;
  if (!sequence.camera.knows_focal_length)
    result.warnings.emplace_back("there is no calibration, so the focal length will be estimated");
  record_input_error(result, [&] {
    const std::string decoder_error =
        io::read_video_frames(context.threads(), sequence, [&](const VideoFrame& /*frame*/, double fraction) {
          ++result.image_count;
          context.report_progress("read", fraction);
        });
    if (!decoder_error.empty()) result.warnings.push_back(decoder_error);
  });
  context.report_progress("read", 1);
  result.megapixels = static_cast<double>(result.image_count * sequence.camera.camera.paraxial().pixels()) / 1e6;
  return result;
}

Inspection inspect_contents(const Context& context, const Recording& recording) {
  const Pinhole& camera = recording.sensor.depth_camera;
  Inspection result;
  result.layout = recording.layout;
  result.image_count = recording.frames.size();
  result.megapixels = static_cast<double>(result.image_count * camera.pixels()) / 1e6;
  count_camera(result, recording.sensor.depth_lens.value_or(Camera::from(camera)));
  result.pose_count =
      std::ranges::count_if(recording.frames, [](const auto& frame) { return frame.world_from_camera.has_value(); });
  result.median_depth_m = recording.median_depth_m;
  result.warnings = recording.notes;
  result.errors.resize(result.image_count);
  context.threads().for_each(result.image_count, [&](std::size_t i) {
    try {
      read_frame(recording, i);
    } catch (const InputError& error) {
      result.errors[i] = error.what();
    }
  });
  std::erase(result.errors, "");
  return result;
}

}  // namespace

Inspection inspect_input(const Context& context, const Path& path, const RecordingOptions& options,
                         const Path& image_directory) {
  Input input = open_input(context.threads(), path,
                           {.recording = options, .image_directory = image_directory, .prepares_images = false});
  return std::visit([&](auto& alternative) { return inspect_contents(context, alternative); }, input);
}

std::string Inspection::to_json() const {
  using Json = nlohmann::ordered_json;
  Json object = layout.empty() ? Json{{"model", model_path.string()}, {"points", point_count}, {"rigs", rig_count}}
                               : Json{{"layout", layout}, {"poses", pose_count}, {"median_depth_m", median_depth_m}};
  if (gps_position_count) object["gps_position_count"] = *gps_position_count;
  if (control_point_count > 0) object["control_point_count"] = control_point_count;
  object.update({{"images", image_count},
                 {"megapixels", megapixels},
                 {"cameras", camera_counts},
                 {"errors", errors},
                 {"warnings", warnings}});
  return object.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace rayknit::pipeline
