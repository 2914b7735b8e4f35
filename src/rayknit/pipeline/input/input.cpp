#include "rayknit/pipeline/input/input.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/io/dataset/phone_layouts.h"
#include "rayknit/io/dataset/photo_listing.h"
#include "rayknit/io/dataset/posed_photo_layouts.h"
#include "rayknit/io/dataset/ros_bag.h"
#include "rayknit/io/dataset/video_layouts.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/input/auxiliary_files.h"
#include "rayknit/pipeline/input/frame_detection.h"
#include "rayknit/pipeline/input/image_headers.h"
#include "rayknit/pipeline/input/model_import.h"
#include "rayknit/pipeline/input/video_masks.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {
namespace {

/// What the user must pass for each InputKind.
constexpr std::array<std::string_view, std::variant_size_v<Input>> input_kind_descriptions = {
    "posed images (a directory with images/ and a COLMAP model in sparse/ or sparse/0/)",
    "a video (a file or a directory of frames)",
    "an RGB-D recording (a directory in the layout of TUM, ICL-NUIM, 7-Scenes, Redwood, Open3D, ScanNet or Replica, or "
    "an export of Stray Scanner, Record3D or Polycam)",
    "a directory of photos",
};

bool is_kind_accepted(const InputOptions& options, InputKind kind) {
  return options.accepted_kinds.empty() || std::ranges::contains(options.accepted_kinds, kind);
}

/// Returns whether a workspace also contains the capture that it was computed from, which is the case after a run whose
/// output directory was its input directory. Files that a user has added to a workspace, such as depth priors or
/// screenshots, do not qualify.
bool contains_source_capture(const Threads& threads, const io::DatasetDirectory& workspace) {
  try {
    if (const io::PosedPhotoLayoutReader read_layout = io::detect_posed_photo_layout(workspace)) {
      const std::vector<PosedPhoto> photos = read_layout(threads, workspace).photos;
      const Path output_images = weakly_canonical(workspace.get_path() / "images");
      return !photos.empty() &&
             std::ranges::mismatch(output_images, weakly_canonical(photos.front().image)).in1 != output_images.end();
    }
    if (find_colmap_model(Workspace(workspace.get_path()).get_distorted_model_directory() / "0")) {
      const io::PhotoListing photos = io::list_photos(workspace);
      return !photos.files.empty() && photos.directory != workspace.get_path();
    }
    const io::VideoLayoutReader read_layout = io::detect_video_layout(workspace);
    const Path trajectory = workspace.find({"trajectory.txt"});
    if (read_layout == nullptr || trajectory.empty()) return false;
    // Tracking gives at most one pose per frame.
    return read_layout(threads, workspace, {.monocular = true}).frames.size() >=
           read_trajectory(threads, trajectory).size();
  } catch (const InputError&) {
    return false;
  }
}

/// The arguments of open_input(), and the facts about the path that several layouts test.
struct LayoutQuery {
  LayoutQuery(const Threads& query_threads, const Path& query_path, const InputOptions& query_options)
      : threads(query_threads), path(query_path), options(query_options), directory(query_path) {
    std::error_code ignored_error;
    is_file = is_regular_file(path, ignored_error);
    // A caller that accepts no video reads the results in a workspace, so the capture does not hide them.
    ignores_colmap_files = is_kind_accepted(options, InputKind::video_sequence) && io::is_stereo_workspace(path) &&
                           contains_source_capture(threads, directory);
    if (!ignores_colmap_files) colmap_layout = io::detect_colmap_project(path).layout;
  }

  [[nodiscard]] bool is_json_file() const { return is_file && io::to_lower_case(path.extension().string()) == ".json"; }

  const Threads& threads;
  const Path& path;
  const InputOptions& options;
  io::DatasetDirectory directory;
  bool is_file = false;
  bool ignores_colmap_files = false;
  io::ColmapLayout colmap_layout = io::ColmapLayout::none;
};

/// Finds the masks and the depth priors, unless the caller reads only the model.
void find_auxiliary_files(const LayoutQuery& query, PosedImages& images) {
  const InputOptions& options = query.options;
  const Path directory = query.is_file ? absolute(query.path).parent_path() : query.path;
  if (Path masks = io::DatasetDirectory(directory).find({"masks", "mask"}); !masks.empty())
    images.default_mask_directory = std::move(masks);
  // A dense workspace has the masks of its undistorted images.
  if (images.default_mask_directory.empty() && is_directory(directory / "stereo/masks"))
    images.default_mask_directory = directory / "stereo/masks";
  if (!options.prepares_images) return;
  find_masks(images, options.mask_directory);
  if (options.depth_prior_directory) find_depth_priors(images, *options.depth_prior_directory);
}

PosedImages prepare_posed_images(const LayoutQuery& query, PosedImages images) {
  if (query.options.prepares_images) fit_cameras_to_images(query.threads, images);
  find_auxiliary_files(query, images);
  return images;
}

Input open_colmap_input(const LayoutQuery& query) {
  return prepare_posed_images(query, import_colmap_project(query.threads, query.path, query.options.image_directory));
}

Input open_transforms_input(const LayoutQuery& query) {
  if (!query.options.image_directory.empty()) {
    io::throw_file_error(query.path, fmt::format("`images` is '{}', but this file contains the paths of its images",
                                                 query.options.image_directory.string()));
  }
  return prepare_posed_images(query, import_posed_photos(query.threads, read_transforms(query.path)));
}

Input open_posed_photo_input(const LayoutQuery& query) {
  const io::PosedPhotoLayoutReader read_layout = io::detect_posed_photo_layout(query.directory);
  return prepare_posed_images(query, import_posed_photos(query.threads, read_layout(query.threads, query.directory)));
}

Input open_video_input(const LayoutQuery& query) {
  io::VideoSequence sequence = io::open_video_sequence(query.threads, query.path, query.options.recording);
  find_video_masks(sequence, query.options.mask_directory);
  return sequence;
}

Input open_rgbd_input(const LayoutQuery& query) {
  return open_recording(query.threads, query.path, query.options.recording);
}

Input open_unposed_input(const LayoutQuery& query) {
  const InputOptions& options = query.options;
  UnposedImages photos =
      open_photo_directory(query.threads, query.path, {options.recording.calibration, options.single_camera},
                           std::array{options.mask_directory, options.depth_prior_directory.value_or(Path())});
  find_auxiliary_files(query, photos.images);
  return photos;
}

/// Returns whether the directory has images that are not to be tracked as a video.
bool contains_unposed_photos(const LayoutQuery& query) {
  if (!is_kind_accepted(query.options, InputKind::unposed_images)) return false;
  if (io::detect_video_layout(query.directory) == nullptr) {
    return io::find_nested_recording(query.directory).empty() &&
           !(io::list_photos(query.directory).files.empty() && io::find_raw_photo(query.directory).empty());
  }
  const std::vector<Path> frames = io::list_ordered_frames(query.directory);
  if (frames.size() < 2) return true;
  if (const std::optional<InputKind> kind = query.options.numbered_image_kind) return kind == InputKind::unposed_images;
  return !are_video_frames(query.threads, frames);
}

/// Returns whether the path is an RGB-D recording whose depth is to be read.
bool contains_recording(const LayoutQuery& query) {
  const bool is_read_as_video = is_kind_accepted(query.options, InputKind::video_sequence) &&
                                (query.options.recording.no_depth || io::is_phone_recording_without_depth(query.path));
  return !is_read_as_video && io::detect_rgbd_layout(query.directory) != nullptr;
}

/// A failed COLMAP run leaves an empty sparse/. Files in it are a damaged model, which must not be ignored.
bool contains_incomplete_model(const LayoutQuery& query) {
  if (query.ignores_colmap_files || !query.directory.contains_any({"sparse", "stereo"})) return false;
  if (query.directory.contains_any({"stereo"}) || !is_kind_accepted(query.options, InputKind::unposed_images))
    return true;
  std::error_code ignored_error;
  return std::ranges::any_of(
      std::filesystem::recursive_directory_iterator(query.directory.find({"sparse"}), ignored_error),
      [](const auto& entry) { return !entry.is_directory(); });
}

struct InputLayout {
  /// Completes the error message "the input is ...".
  std::string_view description;
  InputKind kind;
  bool (*matches)(const LayoutQuery&);
  Input (*open)(const LayoutQuery&);
  /// Whether the row is skipped if a preceding row matched with a kind that the caller does not accept. It is set for
  /// weak evidence: the images/ of a COLMAP project, for example, would match as the frames of a video.
  bool is_fallback = false;
};

/// In order of precedence. A new kind of input needs an alternative in Input and InputKind, and a row here.
constexpr std::array input_layouts = {
    // A caller that estimates poses reads the photos of any layout.
    InputLayout{.description = "a directory",
                .kind = InputKind::unposed_images,
                .matches =
                    [](const LayoutQuery& query) {
                      return query.options.accepted_kinds == std::vector{InputKind::unposed_images} &&
                             is_directory(query.path);
                    },
                .open = open_unposed_input},
    InputLayout{.description = "a transforms.json file",
                .kind = InputKind::posed_images,
                .matches = [](const LayoutQuery& query) { return query.is_json_file(); },
                .open = open_transforms_input},
    InputLayout{.description = "a COLMAP model with a separate image directory",
                .kind = InputKind::posed_images,
                .matches = [](const LayoutQuery& query) { return !query.options.image_directory.empty(); },
                .open = open_colmap_input},
    InputLayout{.description = "an archive",
                .kind = InputKind::rgbd_sequence,
                .matches = [](const LayoutQuery& query) { return query.is_file && contains_recording(query); },
                .open = open_rgbd_input},
    InputLayout{.description = "a file",
                .kind = InputKind::video_sequence,
                .matches = [](const LayoutQuery& query) { return query.is_file; },
                .open = open_video_input,
                .is_fallback = true},
    InputLayout{.description = "a COLMAP project",
                .kind = InputKind::posed_images,
                .matches = [](const LayoutQuery& query) { return query.colmap_layout == io::ColmapLayout::standard; },
                .open = open_colmap_input},
    InputLayout{
        .description = "a directory of posed photos",
        .kind = InputKind::posed_images,
        .matches = [](const LayoutQuery& query) { return io::detect_posed_photo_layout(query.directory) != nullptr; },
        .open = open_posed_photo_input},
    InputLayout{.description = "an RGB-D recording",
                .kind = InputKind::rgbd_sequence,
                .matches = contains_recording,
                .open = open_rgbd_input},
    InputLayout{
        .description = "a COLMAP project",
        .kind = InputKind::posed_images,
        .matches = [](const LayoutQuery& query) { return query.colmap_layout == io::ColmapLayout::nonstandard; },
        .open = open_colmap_input},
    InputLayout{.description = "a COLMAP project without a model",
                .kind = InputKind::posed_images,
                .matches = contains_incomplete_model,
                .open = open_colmap_input,
                .is_fallback = true},
    InputLayout{
        .description = "a video dataset",
        .kind = InputKind::video_sequence,
        .matches = [](const LayoutQuery& query) { return io::detect_video_dataset(query.directory) != nullptr; },
        .open = open_video_input,
        .is_fallback = true},
    InputLayout{.description = "a directory of photos without poses",
                .kind = InputKind::unposed_images,
                .matches = contains_unposed_photos,
                .open = open_unposed_input,
                .is_fallback = true},
    InputLayout{.description = "a directory of images without poses",
                .kind = InputKind::video_sequence,
                .matches = [](const LayoutQuery& query) { return io::detect_video_layout(query.directory) != nullptr; },
                .open = open_video_input,
                .is_fallback = true},
    InputLayout{
        .description = "the parent directory of a workspace",
        .kind = InputKind::posed_images,
        .matches = [](const LayoutQuery& query) { return query.colmap_layout == io::ColmapLayout::nested_output; },
        .open = open_colmap_input,
        .is_fallback = true},
};

std::string describe_accepted_kinds(const InputOptions& options) {
  std::vector<std::string_view> descriptions;
  for (std::size_t i = 0; i < input_kind_descriptions.size(); ++i) {
    if (is_kind_accepted(options, static_cast<InputKind>(i))) descriptions.push_back(input_kind_descriptions.at(i));
  }
  return fmt::format("{}", fmt::join(descriptions, " or "));
}

[[noreturn]] void throw_unaccepted_layout(const LayoutQuery& query, const InputLayout& layout) {
  std::string message =
      fmt::format("the input is {}; expected {}", layout.description, describe_accepted_kinds(query.options));
  if (io::is_archive_file(query.path)) {
    message += ". Extract it, and pass the directory";
  } else if (layout.kind == InputKind::rgbd_sequence && is_kind_accepted(query.options, InputKind::video_sequence)) {
    message += ". Set `no_depth` to read its colour images as a video";
  }
  if (query.is_file && layout.kind == InputKind::video_sequence &&
      is_kind_accepted(query.options, InputKind::unposed_images))
    message += ". The poses of a video come from rayknit track or reconstruct";
  io::throw_file_error(query.path, message);
}

[[noreturn]] void throw_unknown_layout(const LayoutQuery& query) {
  io::reject_nested_ros_bags(query.path);
  std::error_code error;
  const std::filesystem::directory_iterator entries(query.path, error);
  std::string cause = "no model, frames or depth images found";
  if (error == std::errc::no_such_file_or_directory) {
    cause = "no such file or directory";
  } else if (error) {
    cause = "cannot list the directory: " + error.message();
  } else if (const Path nested = io::find_nested_recording(query.directory);
             !nested.empty() && is_kind_accepted(query.options, InputKind::rgbd_sequence)) {
    io::throw_file_error(query.path,
                         fmt::format("the directory contains recordings; pass one, such as {}", nested.string()));
  }
  io::throw_file_error(query.path, fmt::format("{}; expected {}", cause, describe_accepted_kinds(query.options)));
}

}  // namespace

Input open_input(const Threads& threads, const Path& path, const InputOptions& options) {
  io::reject_ros_bag(path);
  const LayoutQuery query(threads, path, options);
  const InputLayout* unaccepted_layout = nullptr;
  for (const InputLayout& layout : input_layouts) {
    if ((layout.is_fallback && unaccepted_layout != nullptr) || !layout.matches(query)) continue;
    if (is_kind_accepted(options, layout.kind)) return layout.open(query);
    if (unaccepted_layout == nullptr) unaccepted_layout = &layout;
  }
  if (unaccepted_layout != nullptr) throw_unaccepted_layout(query, *unaccepted_layout);
  throw_unknown_layout(query);
}

PosedImages open_posed_images(const Threads& threads, const Path& path, const Path& image_directory) {
  return std::get<PosedImages>(open_input(
      threads, path,
      {.accepted_kinds = {InputKind::posed_images}, .image_directory = image_directory, .prepares_images = false}));
}

}  // namespace rayknit::pipeline
