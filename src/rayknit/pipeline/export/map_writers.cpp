#include <fmt/format.h>

#include <algorithm>

#include "rayknit/image/color_maps.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/depth_file.h"
#include "rayknit/io/depth_image.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/export/view_writers.h"
#include "rayknit/pipeline/workspace/workspace.h"

namespace rayknit::pipeline {
namespace {

/// If the view has a map of this `kind` (depth, normal or confidence), calls write_map(path, map) with the output path
/// KIND/STEM.EXTENSION.
void export_view_map(const ViewExport& view_export, std::size_t view_index, std::string_view kind,
                     std::string_view extension,
                     const std::function<void(const Path&, const Image<float>&)>& write_map) {
  const Path input_path =
      Workspace(view_export.options.input).get_map_path(kind, view_export.plan.model.images[view_index].name);
  if (!exists(input_path)) return;
  write_map(
      view_export.options.output_directory / kind / fmt::format("{}.{}", view_export.views[view_index].stem, extension),
      read_colmap_map(input_path, kind == "normal" ? 3 : 1));
}

void write_float_maps(const Context& context, const ViewExport& view_export, std::string_view extension,
                      void (*write_map)(const Path&, const Image<float>&)) {
  for_each_view_with_depth(context, view_export, [&](std::size_t view_index) {
    for (const char* kind : {"depth", "normal", "confidence"})
      export_view_map(view_export, view_index, kind, extension, write_map);
  });
}

}  // namespace

void for_each_view_with_depth(const Context& context, const ViewExport& view_export,
                              const std::function<void(std::size_t)>& write_view) {
  io::read_in_parallel(context.threads(), view_export.views.size(), [&](std::size_t view_index) {
    if (view_export.views[view_index].has_depth()) write_view(view_index);
  });
}

double write_quantized_png(const Path& path, const Image<float>& map, float max_value) {
  const double step = max(max_value, 1e-30f) / 65535.;
  Image<std::uint16_t> image(map.width, map.height);
  std::ranges::transform(map.values, image.values.begin(), [&](float value) {
    return value > 0 ? static_cast<std::uint16_t>(clamp(value / step + 0.5, 1., 65535.)) : 0;
  });
  write_depth_image(path, image);
  return step;
}

void write_npy_maps(const Context& context, ViewExport& view_export) {
  write_float_maps(context, view_export, "npy", write_npy);
}

void write_pfm_maps(const Context& context, ViewExport& view_export) {
  write_float_maps(context, view_export, "pfm", write_pfm);
}

void write_png_maps(const Context& context, ViewExport& view_export) {
  for (ExportedView& view : view_export.views) view.depth_per_step = 0;
  for_each_view_with_depth(context, view_export, [&](std::size_t view_index) {
    export_view_map(view_export, view_index, "depth", "png", [&](const Path& path, const Image<float>& map) {
      view_export.views[view_index].depth_per_step = write_quantized_png(path, map, std::ranges::max(map.values));
    });
    export_view_map(view_export, view_index, "normal", "png",
                    [](const Path& path, const Image<float>& map) { write_photo(path, colorize_normals(map)); });
    export_view_map(view_export, view_index, "confidence", "png",
                    [](const Path& path, const Image<float>& map) { write_quantized_png(path, map, 1); });
  });
}

}  // namespace rayknit::pipeline
