#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/scene/image.h"
#include "rayknit/scene/source_rule.h"

namespace rayknit::pipeline {

/// A model and the locations of its images. `image_index` parameters index `model.images`.
struct PosedImages {
  /// Decodes an image, checks its size against its camera, and applies its mask.
  [[nodiscard]] Photo read_photo(std::size_t image_index) const;

  /// Calls on_photo(image_index, photo) for every image, on several threads, and then throws one InputError that lists
  /// the images that could not be read. If `is_requested` is not empty, it has a flag for each image, and only the
  /// images with a nonzero flag are read.
  void read_photos(const Context& context, const std::function<void(std::size_t, Photo)>& on_photo,
                   std::span<const char> is_requested = {}) const;

  /// Returns the error message for an image file whose size does not match its camera.
  [[nodiscard]] std::string describe_size_mismatch(std::size_t image_index, int width, int height) const;
  /// Returns whether the file has an EXIF orientation other than 1, which another reader might apply.
  [[nodiscard]] bool has_orientation_tag(std::size_t image_index) const {
    return !orientations.empty() && orientations[image_index] != 1;
  }
  /// Returns whether a depth map is requested for the image.
  [[nodiscard]] bool is_reference_image(std::size_t image_index) const {
    return source_rules.empty() || source_rules[image_index].is_reference;
  }
  [[nodiscard]] std::vector<std::string> get_image_names() const;
  /// Returns the memory needed to decode, mask and resample the largest image.
  [[nodiscard]] std::size_t get_max_decode_bytes() const;
  [[nodiscard]] const Camera& get_camera(std::size_t image_index) const {
    return model.cameras.at(model.images[image_index].camera_id);
  }
  /// Returns the result of read_photo() in device memory, or null if it is not there.
  [[nodiscard]] const Rgba* get_device_photo(std::size_t image_index) const {
    return device_photos.empty() ? nullptr : device_photos[image_index].get();
  }
  /// Returns the result of read_photo() without a copy, or null if it is not in host memory.
  [[nodiscard]] const Photo* find_cached_photo(std::size_t image_index) const {
    return cached_photos.empty() || cached_photos[image_index].pixels() == 0 ? nullptr : &cached_photos[image_index];
  }
  [[nodiscard]] Path get_image_path(std::size_t image_index) const {
    return image_directory / model.images[image_index].name;
  }

  Path image_directory;
  /// The directory or file that contains the cameras.
  Path model_path;
  ModelEncoding encoding = ModelEncoding::binary;
  Model model;
  /// If not empty, decoded images that are used instead of the files.
  std::vector<Photo> photos = {};
  /// Each vector is empty, or has a path for each image. An image without such a file has an empty path.
  std::vector<Path> mask_paths = {}, depth_prior_paths = {};
  /// The input's masks/ directory, or an empty path.
  Path default_mask_directory = {};
  /// The EXIF orientation of each image, and whether read_photo() applies it. Set by fit_cameras_to_images().
  std::vector<int> orientations = {};
  bool applies_orientation = false;
  /// Automatic decisions to report to the user.
  std::vector<std::string> warnings = {};
  /// Empty, or a rule for each image.
  std::vector<SourceRule> source_rules = {};
  /// The files that `model` was read from.
  std::vector<Path> model_files = {};
  /// Empty, or for each image the result of read_photo() if photo_cache.h has kept it, and otherwise an empty photo.
  std::vector<Photo> cached_photos = {};
  /// Empty, or for each image the result of read_photo() in device memory.
  std::vector<std::shared_ptr<Rgba>> device_photos = {};
};

/// Calls open_input() with posed images as the only accepted kind, and reads only the model.
PosedImages open_posed_images(const Threads& threads, const Path& path, const Path& image_directory = {});

/// Decodes the images on the host, and throws one InputError that lists those that cannot be read, if there are any.
void require_readable_photos(const Context& context, const PosedImages& images,
                             std::span<const std::size_t> image_indices);

/// `errors` has a message for each image, which is empty for a valid image. Throws one InputError that lists the
/// non-empty messages, if there are any.
void require_no_image_errors(std::vector<std::string> errors);

}  // namespace rayknit::pipeline
