#include "rayknit/pipeline/stages/workspace_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "rayknit/core/error.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/pipeline/workspace/marker.h"

namespace rayknit::pipeline {
namespace {

/// Returns whether one of two paths is the other or lies within it.
bool do_paths_overlap(const Path& a, const Path& b) {
  const auto resolve = [](const Path& path) { return (weakly_canonical(absolute(path)) / "").parent_path(); };
  const Path first = resolve(a), second = resolve(b);
  const auto [first_end, second_end] = std::ranges::mismatch(first, second);
  return first_end == first.end() || second_end == second.end();
}

std::vector<Path> list_input_directories(const Input& input) {
  if (const auto* images = std::get_if<PosedImages>(&input)) return {images->image_directory, images->model_path};
  if (const auto* photos = std::get_if<UnposedImages>(&input)) return {photos->images.image_directory};
  const auto* video = std::get_if<io::VideoSequence>(&input);
  if (video == nullptr || video->frames.empty()) return {};
  return {absolute(video->frames.front().image).parent_path()};
}

}  // namespace

std::vector<Path> list_colmap_file_paths(const Path& directory) {
  std::vector<Path> names = {directory / io::coordinate_system_file_name};
  for (const char* file : {"cameras", "images", "points3D", "rigs", "frames"}) {
    for (const ModelEncoding encoding : {ModelEncoding::binary, ModelEncoding::text})
      names.push_back(colmap_file(directory, file, encoding));
  }
  return names;
}

std::vector<Path> declare_workspace_outputs(const StageRunner& runner) {
  const Workspace names = runner.get_output_names();
  const Path& output_directory = runner.get_settings().output_directory;
  const std::vector<Path> input_directories = list_input_directories(runner.get_data().input);
  std::vector<Path> outputs;
  for (const Path& name : {names.get_image_directory(), names.get_model_directory(), names.get_stereo_directory()}) {
    for (const Path& input : input_directories) {
      if (!do_paths_overlap(output_directory / name, input)) continue;
      throw InputError(fmt::format(
          "{}: the output would be written into the input {}; choose another output directory, such as {}",
          output_directory.string(), input.string(), (input_directories[0] / "../dense").lexically_normal().string()));
    }
    outputs.push_back(name / "");
  }
  outputs.append_range(list_colmap_file_paths(names.get_model_directory()));
  outputs.emplace_back(marker_name);
  return outputs;
}

Path get_view_mask_path(const Workspace& workspace, const std::string& image_name) {
  return workspace.get_stereo_directory() / "masks" / (image_name + ".png");
}

void find_workspace_masks(PosedImages& images, const Path& directory) {
  const Workspace workspace(directory);
  images.mask_paths.resize(images.model.images.size());
  for (std::size_t i = 0; i < images.mask_paths.size(); ++i) {
    const Path path = get_view_mask_path(workspace, images.model.images[i].name);
    if (images.mask_paths[i].empty() && exists(path)) images.mask_paths[i] = path;
  }
}

std::vector<std::uint32_t> compute_colmap_image_order(const Model& model) {
  // The key is the frame's index, the camera id and the image id. Images without a frame come last.
  using SortKey = std::tuple<std::size_t, std::uint32_t, std::uint64_t>;
  std::unordered_map<std::uint64_t, SortKey> key_by_image_id;
  for (std::size_t i = 0; i < model.frames.size(); ++i) {
    for (const Capture& capture : model.frames[i].captures) {
      if (capture.sensor.type == SensorType::camera)
        key_by_image_id[capture.data_id] = {i, capture.sensor.id, capture.data_id};
    }
  }
  std::vector<std::uint32_t> order(model.images.size());
  std::ranges::iota(order, 0U);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t image_index) {
    const auto entry = key_by_image_id.find(model.images[image_index].id);
    return entry == key_by_image_id.end() ? SortKey{model.frames.size(), 0, 0} : entry->second;
  });
  return order;
}

void write_workspace_model(const Threads& threads, const Workspace& workspace, const Model& model,
                           ModelEncoding encoding, std::span<const std::size_t> source_counts) {
  write_marker(workspace.get_directory());
  if (const std::vector<std::uint32_t> order = compute_colmap_image_order(model); std::ranges::is_sorted(order)) {
    write_colmap_model(threads, workspace.get_model_directory(), model, encoding);
  } else {
    Model reordered = model;
    for (std::size_t i = 0; i < order.size(); ++i) reordered.images[i] = model.images[order[i]];
    write_colmap_model(threads, workspace.get_model_directory(), reordered, encoding);
  }
  std::string match_list, fusion_list;
  for (std::size_t i = 0; i < source_counts.size(); ++i) {
    if (source_counts[i] == 0) continue;
    match_list += fmt::format("{}\n__auto__, {}\n", model.images[i].name, source_counts[i]);
    fusion_list += model.images[i].name + '\n';
  }
  write_file(workspace.get_match_list_path(), match_list);
  write_file(workspace.get_fusion_list_path(), fusion_list);
}

void write_gipuma_maps(const Path& directory, const Pose& camera_from_world, const DepthMap& map) {
  const Mat3f world_from_camera = cast<float>(camera_from_world.rotation.inverse().matrix());
  Image<float> normals = map.normal;
  for (std::size_t i = 0, pixel_count = normals.pixels(); i < pixel_count; ++i) {
    float &x = normals.values[i], &y = normals.values[pixel_count + i], &z = normals.values[2 * pixel_count + i];
    const Vec3f normal = world_from_camera * Vec3f{x, y, z};
    std::tie(x, y, z) = std::tuple(normal.x, normal.y, normal.z);
  }
  write_dmb(directory / "disp.dmb", map.depth);
  write_dmb(directory / "normals.dmb", normals);
}

void require_pinhole_cameras(const PosedImages& images) {
  for (const auto& [id, camera] : images.model.cameras) {
    if (camera.is_pinhole()) continue;
    throw InputError(fmt::format("{}: camera {} has distortion; give what rayknit stereo or image_undistorter wrote",
                                 images.model_path.string(), id));
  }
}

}  // namespace rayknit::pipeline
