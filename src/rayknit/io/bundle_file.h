#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/bundle.h"
#include "rayknit/scene/model.h"

namespace rayknit {

enum class BundleFormat { bal, bundler, nvm, colmap_text, colmap_binary };
inline constexpr std::array<std::string_view, 5> bundle_format_names = {"bal", "bundler", "nvm", "colmap-text",
                                                                        "colmap-binary"};

using Rgb = std::array<std::uint8_t, 3>;
inline constexpr Rgb unknown_colour = {128, 128, 128};

/// The contents of an NVM file other than its cameras and points.
struct NvmLayout {
  std::string header = "NVM_V3";
  /// The indices of the first image and the first point of each model except the first.
  std::vector<std::array<std::size_t, 2>> later_models;
  /// The text after the last model: comments and the list of PLY files.
  std::string tail = "0\n";
};

/// A bundle with the remaining contents of its file, so that it can be written back without loss.
struct BundleFile {
  BundleFormat format = BundleFormat::bal;
  Bundle bundle;
  /// The name of each image. If the format stores none, an image's name is its index.
  std::vector<std::string> names;
  /// The color of each point, or empty.
  std::vector<Rgb> colours;
  /// Each observation's index among the keypoints of its image, or empty.
  std::vector<std::int32_t> keypoints;
  /// The reprojection error of each observation, or empty. A COLMAP model stores the mean for each point.
  Array<float> errors_px;
  NvmLayout nvm;
  /// The model that the bundle was converted from. It has the bundle's images and points, in the same order.
  std::optional<Model> model;
  /// Warnings about how the reader interpreted ambiguous input.
  std::vector<std::string> notes;

  /// Adds an image that shares neither its pose nor its intrinsics.
  void add_image(std::string name, const BundleCamera& camera, const Pose& camera_from_world);
  /// Removes each observation whose index satisfies `should_remove`, and each point that loses its last observation.
  void remove_observations(const std::function<bool(std::size_t)>& should_remove);
};

/// Reads a COLMAP directory, or a BAL, Bundler or NVM file, which may be compressed. The format is detected from the
/// contents.
BundleFile read_bundle(const Threads& threads, const Path& path);

/// Returns the format that `path` selects: by the suffix .bal, .txt, .out or .nvm, before any .gz, .bz2 or .xz, or
/// COLMAP's for a directory. Any other path selects `input_format`.
BundleFormat format_for(const Path& path, BundleFormat input_format);

/// Returns whether the name `path` is meant for format_for(): it has one of its suffixes or none, or is a directory.
bool is_bundle_output_name(const Path& path);

/// Returns `requested_format` if it is set, and otherwise format_for(). Throws InputError if that would ignore an
/// extension that it does not know.
BundleFormat choose_bundle_format(const Path& path, BundleFormat input_format,
                                  std::optional<BundleFormat> requested_format);

/// Throws InputError if `format` cannot represent the file's cameras or image names.
void check_fits(const BundleFile& file, BundleFormat format);

/// Throws if write_bundle() cannot write to `path`. Creates missing parent directories.
void check_can_write(const Path& path, BundleFormat format);

/// If this function throws, the files at `path` are unchanged.
void write_bundle(const Threads& threads, const Path& path, const BundleFile& file, BundleFormat format);

}  // namespace rayknit
