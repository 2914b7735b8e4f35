#include "rayknit/pipeline/input/image_headers.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/input/orientation.h"

namespace rayknit::pipeline {
namespace {

/// Returns whether one scale factor maps both sides of the camera to the image's, with rounding in either direction.
bool has_camera_aspect_ratio(const PhotoHeader& header, const Camera& camera) {
  return abs(1. * header.width / camera.width - 1. * header.height / camera.height) <
             1. / camera.width + 1. / camera.height &&
         (header.width != camera.width) == (header.height != camera.height);
}

/// EXIF orientations 5 to 8 transpose the image.
PhotoHeader apply_header_orientation(PhotoHeader header) {
  if (header.orientation >= 5) std::swap(header.width, header.height);
  return header;
}

/// Decides from the pixels whether to apply the orientation tags, unless the size of an image proves that they were not
/// applied. All images must match their cameras as stored.
void resolve_ambiguous_orientations(const Threads& threads, PosedImages& images,
                                    const std::vector<PhotoHeader>& headers) {
  std::vector<std::size_t> tagged_indices;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    if (!has_camera_aspect_ratio(apply_header_orientation(headers[i]), images.get_camera(i))) return;
    if (images.has_orientation_tag(i)) tagged_indices.push_back(i);
  }
  if (tagged_indices.empty()) return;
  const OrientationEvidence evidence = compare_orientations(threads, images, tagged_indices);
  if (evidence == OrientationEvidence::upright) {
    images.applies_orientation = true;
    images.warnings.emplace_back(
        "the images' orientation tags are applied, because only the upright images agree at the sparse points");
  } else if (evidence == OrientationEvidence::inconclusive) {
    const std::size_t first = tagged_indices.front();
    images.warnings.push_back(
        fmt::format("the orientation tags of {} images are not applied ({} has tag {}); if the poses are for "
                    "the upright images, save those without tags",
                    tagged_indices.size(), images.model.images[first].name, images.orientations[first]));
  }
}

/// A camera whose images have several sizes is split into one camera per size.
void scale_cameras_to_headers(PosedImages& images, const std::vector<PhotoHeader>& headers) {
  Model& model = images.model;
  const std::map<std::uint32_t, Camera> original_cameras = model.cameras;
  // The key is the original camera id and the image size.
  std::map<std::tuple<std::uint32_t, int, int>, std::uint32_t> scaled_camera_ids;
  std::set<std::uint32_t> used_ids;
  std::size_t scaled_image_count = 0;
  for (std::size_t i = 0; i < headers.size(); ++i) {
    PosedImage& image = model.images[i];
    const Camera& camera = original_cameras.at(image.camera_id);
    const auto [width, height, orientation] = headers[i];
    const auto [entry, is_new] = scaled_camera_ids.try_emplace({image.camera_id, width, height}, image.camera_id);
    if (is_new && !used_ids.insert(image.camera_id).second) {
      entry->second = model.cameras.rbegin()->first + 1;
      model.rigs.clear();
      model.frames.clear();
    }
    image.camera_id = entry->second;
    const bool is_scaled = width != camera.width;
    if (is_new) model.cameras[image.camera_id] = is_scaled ? camera.resized(width, height) : camera;
    if (!is_scaled) continue;
    ++scaled_image_count;
    for (Keypoint& keypoint : image.keypoints)
      keypoint.pixel = {keypoint.pixel.x * width / camera.width, keypoint.pixel.y * height / camera.height};
  }
  if (scaled_image_count > 0) {
    images.warnings.push_back(
        fmt::format("{} images have another size than their camera, which is scaled to match", scaled_image_count));
  }
}

}  // namespace

void fit_cameras_to_images(const Threads& threads, PosedImages& images) {
  const std::size_t image_count = images.model.images.size();
  std::vector<PhotoHeader> headers(image_count);
  std::vector<std::string> errors(image_count);
  threads.for_each(image_count, [&](std::size_t i) {
    try {
      headers[i] = read_photo_header(images.get_image_path(i));
    } catch (const InputError& error) {
      errors[i] = error.what();
    }
  });
  for (std::size_t i = 0; i < image_count; ++i) {
    const Camera& camera = images.get_camera(i);
    images.orientations.push_back(headers[i].orientation);
    images.applies_orientation |= !has_camera_aspect_ratio(headers[i], camera) &&
                                  has_camera_aspect_ratio(apply_header_orientation(headers[i]), camera);
  }
  for (std::size_t i = 0; i < image_count; ++i) {
    if (images.applies_orientation) headers[i] = apply_header_orientation(headers[i]);
    if (errors[i].empty() && !has_camera_aspect_ratio(headers[i], images.get_camera(i)))
      errors[i] = images.describe_size_mismatch(i, headers[i].width, headers[i].height);
  }
  require_no_image_errors(std::move(errors));
  if (images.applies_orientation) {
    images.warnings.emplace_back("the images' orientation tags are applied, because the camera sizes require it");
  } else {
    resolve_ambiguous_orientations(threads, images, headers);
  }
  scale_cameras_to_headers(images, headers);
}

}  // namespace rayknit::pipeline
