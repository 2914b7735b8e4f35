#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rayknit/core/statistics.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/io/ply.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/pipeline/export/export_index.h"
#include "rayknit/pipeline/export/mesh_depth.h"
#include "rayknit/pipeline/export/view_writers.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {
namespace {

/// Reads the depth of the exported views.
class ExportDepthReader {
 public:
  ExportDepthReader(const Context& context, const ViewExport& view_export) : view_export_(view_export) {
    const Path mesh_path = Workspace(view_export.options.input).get_mesh_path();
    if (view_export.writer.is_for_splatting && is_regular_file(mesh_path)) mesh_renderer_.emplace(context, mesh_path);
  }

  /// Reads the view's depth map, which may have any size, resamples it to the exported camera by nearest neighbor, and
  /// completes it from the mesh. Any thread may call it.
  [[nodiscard]] Image<float> read_depth(std::size_t view_index) const {
    const ExportedView& view = view_export_.views[view_index];
    const StereoView& stereo_view = view_export_.plan.views[view_index];
    const Image<float> map = read_colmap_map(view.depth_map_path, 1);
    const Pinhole map_camera = stereo_view.camera.resized(map.width, map.height);
    Image<float> depth(view.camera.width, view.camera.height);
    std::vector<int> columns(depth.width);
    const auto project_pixel = [&](int x, int y) { return map_camera.project(view.camera.ray({x + 0.5, y + 0.5})); };
    for (int x = 0; x < depth.width; ++x) columns[x] = clamp(static_cast<int>(project_pixel(x, 0).x), 0, map.width - 1);
    for (int y = 0; y < depth.height; ++y) {
      const float* const row = &map.at(0, clamp(static_cast<int>(project_pixel(0, y).y), 0, map.height - 1));
      std::ranges::transform(columns, &depth.at(0, y), [&](int column) { return row[column]; });
    }
    if (mesh_renderer_) mesh_renderer_->complete_depth(view.camera, stereo_view.camera_from_world, depth);
    return depth;
  }

 private:
  const ViewExport& view_export_;
  std::optional<MeshDepthRenderer> mesh_renderer_;
};

/// Returns the path of the view's exported depth, relative to the output directory.
std::string get_exported_depth_name(const ExportedView& view, std::string_view extension) {
  return fmt::format("depths/{}.{}", view.stem, extension);
}

/// The splatting trainer interprets zero as infinite depth, which is correct for the sky but not for the gaps at depth
/// discontinuities. A gap of up to a twentieth of the width is filled from its farther side, the occluded surface.
Image<float> invert_depth_and_fill_gaps(Image<float> depth) {
  for (int y = 0; y < depth.height; ++y) {
    float* const row = &depth.at(0, y);
    for (int x = 0, last_valid_x = -1; x < depth.width; ++x) {
      if (row[x] <= 0) continue;
      row[x] = 1 / row[x];
      if (last_valid_x >= 0 && x - last_valid_x <= depth.width / 20)
        std::fill(row + last_valid_x + 1, row + x, min(row[last_valid_x], row[x]));
      last_valid_x = x;
    }
  }
  return depth;
}

/// Returns the inverse depth that the largest 16-bit value represents, given each view's maximum. It is the same for
/// all views, since the splatting trainer ignores the depth of a view whose scale is not 0.2 to 5 times the median. It
/// is at most 32 times the median view's maximum, so that one outlier leaves that view over 2,000 levels.
float choose_inverse_depth_range(std::vector<float> max_inverse_depths) {
  std::erase(max_inverse_depths, 0.f);
  if (max_inverse_depths.empty()) return 0;
  const float max_inverse_depth = std::ranges::max(max_inverse_depths);
  return min(max_inverse_depth, 32 * compute_median(max_inverse_depths));
}

/// Writes a sample of the dense cloud, or of the sparse points if the input has no cloud.
void write_initial_cloud(const Threads& threads, const ViewExport& view_export, const Path& path) {
  const std::size_t max_point_count = view_export.options.max_point_count;
  // With a zero origin, write_ply() writes floats, as the trainers require.
  Cloud cloud{.parts = {CloudPart{}}, .resolution = 1};
  const auto add_point = [&](Vec3d position, Vec3f normal, Rgba color) {
    cloud.parts[0].points.push_back(
        {.position = cast<float>(position - view_export.origin), .normal = normal, .colour = color, .seen_by = 0});
  };
  if (const Path cloud_path = Workspace(view_export.options.input).get_cloud_path(); exists(cloud_path)) {
    for (const PlyVertex& vertex : PlyReader(cloud_path).vertices(threads, max_point_count))
      add_point(vertex.position, vertex.normal, vertex.colour);
  } else {
    const std::vector<SparsePoint>& points = view_export.plan.model.points;
    const std::size_t sample_count = min(points.size(), max_point_count);
    for (std::size_t i = 0; i < sample_count; ++i) {
      const SparsePoint& point = points[i * points.size() / sample_count];
      add_point(point.position, {0, 0, 0}, rgba(point.colour[0], point.colour[1], point.colour[2]));
    }
  }
  write_ply(threads, path, cloud);
}

/// Returns the sparse model with the exported names, cameras and origin.
Model make_exported_model(const ViewExport& view_export) {
  Model model;
  model.images = view_export.plan.model.images;
  model.points = view_export.plan.model.points;
  for (std::size_t i = 0; i < view_export.views.size(); ++i) {
    const ExportedView& view = view_export.views[i];
    PosedImage& image = model.images[i];
    image.name = view.image_name;
    image.camera_from_world = view.camera_from_world;
    model.cameras[image.camera_id] = Camera::from(view.camera);
    for (Keypoint& keypoint : image.keypoints)
      keypoint.pixel = view.camera.project(view_export.plan.views[i].camera.ray(keypoint.pixel));
  }
  for (SparsePoint& point : model.points) point.position = point.position - view_export.origin;
  return model;
}

}  // namespace

void write_gaussian_splatting(const Context& context, ViewExport& view_export) {
  const Path& directory = view_export.options.output_directory;
  const ExportDepthReader depth_reader(context, view_export);
  std::vector<float> max_inverse_depths(view_export.views.size());
  for_each_view_with_depth(context, view_export, [&](std::size_t i) {
    float min_depth = INFINITY;
    for (const float depth : depth_reader.read_depth(i).values)
      min_depth = depth > 0 ? min(min_depth, depth) : min_depth;
    max_inverse_depths[i] = 1 / min_depth;
  });
  const float inverse_depth_range = choose_inverse_depth_range(max_inverse_depths);
  std::vector<double> scales(view_export.views.size());
  for_each_view_with_depth(context, view_export, [&](std::size_t i) {
    const double step =
        write_quantized_png(directory / get_exported_depth_name(view_export.views[i], "png"),
                            invert_depth_and_fill_gaps(depth_reader.read_depth(i)), inverse_depth_range);
    // A scale of zero makes the trainer ignore an empty map, which it would read as infinitely far.
    scales[i] = max_inverse_depths[i] > 0 ? 65536 * step : 0;
  });
  nlohmann::ordered_json depth_parameters = nlohmann::ordered_json::object();
  for (std::size_t i = 0; i < view_export.views.size(); ++i) {
    const ExportedView& view = view_export.views[i];
    if (view.has_depth()) depth_parameters[view.stem] = {{"scale", scales[i]}, {"offset", 0.}};
  }
  const Path model_directory = directory / "sparse" / "0";
  write_colmap_model(context.threads(), model_directory, make_exported_model(view_export), ModelEncoding::binary);
  write_initial_cloud(context.threads(), view_export, model_directory / "points3D.ply");
  if (!depth_parameters.empty()) write_export_json(model_directory / "depth_params.json", depth_parameters);
}

void write_nerfstudio(const Context& context, ViewExport& view_export) {
  const Path& directory = view_export.options.output_directory;
  const ExportDepthReader depth_reader(context, view_export);
  for_each_view_with_depth(context, view_export, [&](std::size_t i) {
    Image<float> depth = depth_reader.read_depth(i);
    // nerfstudio reads depth in thousandths of the model's unit.
    for (float& value : depth.values) value *= 1000;
    write_npy(directory / get_exported_depth_name(view_export.views[i], "npy"), depth);
  });
  const auto export_from_model = to_matrix_rows(Pose{{}, -view_export.origin});
  nlohmann::ordered_json transforms = {
      {"camera_model", "OPENCV"},
      {"ply_file_path", "points.ply"},
      {"applied_transform", {export_from_model[0], export_from_model[1], export_from_model[2]}}};
  // nerfstudio requires depth for all frames or for none.
  const bool has_all_depths = std::ranges::all_of(view_export.views, &ExportedView::has_depth);
  // Its camera frame has y up and z backward.
  const Pose camera_from_nerfstudio_camera{{0, {1, 0, 0}}};
  for (const ExportedView& view : view_export.views) {
    nlohmann::ordered_json frame = {
        {"file_path", "images/" + view.image_name},
        {"w", view.camera.width},
        {"h", view.camera.height},
        {"fl_x", view.camera.fx},
        {"fl_y", view.camera.fy},
        {"cx", view.camera.cx},
        {"cy", view.camera.cy},
        {"transform_matrix", to_matrix_rows(view.camera_from_world.inverse() * camera_from_nerfstudio_camera)}};
    if (!view.mask_name.empty()) frame["mask_path"] = view.mask_name;
    if (has_all_depths) frame["depth_file_path"] = get_exported_depth_name(view, "npy");
    transforms["frames"].push_back(frame);
  }
  write_initial_cloud(context.threads(), view_export, directory / "points.ply");
  write_export_json(directory / "transforms.json", transforms);
}

void write_mvsnet(const Context& context, ViewExport& view_export) {
  const Path& directory = view_export.options.output_directory;
  const ExportDepthReader depth_reader(context, view_export);
  for_each_view_with_depth(context, view_export, [&](std::size_t i) {
    write_pfm(directory / get_exported_depth_name(view_export.views[i], "pfm"), depth_reader.read_depth(i));
  });
  constexpr int depth_plane_count = 192;
  std::string pair_list = fmt::format("{}\n", view_export.views.size());
  for (std::size_t i = 0; i < view_export.views.size(); ++i) {
    const ExportedView& view = view_export.views[i];
    const StereoView& stereo_view = view_export.plan.views[i];
    std::string camera_text = "extrinsic\n";
    for (const auto& row : to_matrix_rows(view.camera_from_world))
      camera_text += fmt::format("{}\n", fmt::join(row, " "));
    // MVSNet's pixel centers have integer coordinates.
    camera_text += fmt::format("\nintrinsic\n{} 0 {}\n0 {} {}\n0 0 1\n\n", view.camera.fx, view.camera.cx - 0.5,
                               view.camera.fy, view.camera.cy - 0.5);
    camera_text +=
        fmt::format("{} {} {} {}\n", stereo_view.near, (stereo_view.far - stereo_view.near) / (depth_plane_count - 1),
                    depth_plane_count, stereo_view.far);
    write_file(directory / "cams" / (view.stem + "_cam.txt"), camera_text);
    pair_list += fmt::format("{}\n{}", i, stereo_view.sources.size());
    // The scores encode only the order of the sources.
    for (std::size_t score = stereo_view.sources.size(); const int source_index : stereo_view.sources)
      pair_list += fmt::format(" {} {}", source_index, score--);
    pair_list += '\n';
  }
  write_file(directory / "pair.txt", pair_list);
}

}  // namespace rayknit::pipeline
