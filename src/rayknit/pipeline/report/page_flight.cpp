#include "rayknit/pipeline/report/page_flight.h"

#include <fmt/format.h>

#include <map>
#include <ranges>

#include "rayknit/core/error.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/convert.h"
#include "rayknit/pipeline/export/map_preview.h"
#include "rayknit/pipeline/report/page_data.h"

namespace rayknit::pipeline {
namespace {

constexpr std::size_t max_plan_camera_count = 2000, max_page_table_row_count = 300;
/// The page's color outside the coverage.
constexpr Rgba plan_background_color = rgba(0xee, 0xf0, 0xf4);

struct OverlapClass {
  int min_photo_count;
  const char* label;
  Rgba color;
};
/// Stereo needs three views, and five give it redundancy.
constexpr std::array<OverlapClass, 5> overlap_classes = {{{1, "1 to 2", rgba(0xd9, 0x6a, 0x5f)},
                                                          {3, "3 to 4", rgba(0xf2, 0xc1, 0x72)},
                                                          {5, "5 to 9", rgba(0xc9, 0xdc, 0xf5)},
                                                          {10, "10 to 19", rgba(0x93, 0xb7, 0xea)},
                                                          {20, "20 or more", rgba(0x5d, 0x8f, 0xda)}}};

Photo colorize_overlap(const Image<std::uint8_t>& overlap) {
  Photo photo(overlap.width, overlap.height);
  std::ranges::transform(overlap.values, photo.values.begin(), [](int photo_count) {
    Rgba color = plan_background_color;
    for (const OverlapClass& entry : overlap_classes)
      color = photo_count >= entry.min_photo_count ? entry.color : color;
    return color;
  });
  return photo;
}

nlohmann::ordered_json encode_plan_images(MapPreview& preview) {
  for (Rgba& pixel : preview.image.values) pixel = pixel >> 24 != 0 ? pixel : plan_background_color;
  nlohmann::ordered_json images = {{"width", preview.image.width},
                                   {"height", preview.image.height},
                                   {"map", encode_base64(encode_jpeg(preview.image))},
                                   {"overlap", encode_base64(encode_png(colorize_overlap(preview.overlap)))}};
  for (const auto& [min_photo_count, label, color] : overlap_classes) {
    images["overlap_legend"].push_back(
        {label, fmt::format("rgb({} {} {})", color & 255, color >> 8 & 255, color >> 16 & 255)});
  }
  return images;
}

/// Returns a marker at `position`, whose `offset` leads to the measured position. Both are in the plan's unit.
nlohmann::ordered_json make_plan_marker(const MapPreview& plan, const std::string& name, std::string_view role,
                                        Vec3d position, const std::optional<Vec3d>& residual) {
  const auto to_json = [](Vec2d vector) {
    return std::array{std::round(1e4 * vector.x) / 1e4, std::round(1e4 * vector.y) / 1e4};
  };
  const Vec2d pixel = plan.convert_to_pixel(position);
  nlohmann::ordered_json marker = {{"name", name}, {"role", role}, {"position", to_json(pixel)}};
  if (residual) {
    const Vec2d measured_pixel = plan.convert_to_pixel(position - *residual);
    marker["offset"] = to_json({measured_pixel.x - pixel.x, measured_pixel.y - pixel.y});
    marker["residual_m"] = to_json({std::hypot(residual->x, residual->y), residual->z});
  }
  return marker;
}

nlohmann::ordered_json list_camera_markers(const MapPreview& plan, const Model& model,
                                           std::span<const georef::GpsResidual> residuals) {
  nlohmann::ordered_json markers = nlohmann::ordered_json::array();
  // Each kind is sampled separately, so that the few rejected fixes of a large flight are all shown.
  const auto add_markers = [&](const auto& entries, auto make_marker) {
    for (const std::size_t i : sample_indices(entries.size(), max_plan_camera_count))
      markers.push_back(make_marker(*entries[i]));
  };
  std::map<std::string_view, const PosedImage*> images_by_name;
  for (const PosedImage& image : model.images) images_by_name[image.name] = &image;
  for (const bool is_used : {true, false}) {
    std::vector<const georef::GpsResidual*> entries;
    for (const georef::GpsResidual& entry : residuals) {
      if (entry.is_used == is_used) entries.push_back(&entry);
      images_by_name.erase(entry.image_name);
    }
    add_markers(entries, [&](const georef::GpsResidual& entry) {
      return make_plan_marker(plan, entry.image_name, is_used ? "camera" : "rejected_gps", entry.position,
                              entry.residual);
    });
  }
  // A workspace may rename its images, and then their names do not identify those without a residual.
  if (images_by_name.size() + residuals.size() != model.images.size()) return markers;
  add_markers(std::vector(std::from_range, images_by_name | std::views::values), [&](const PosedImage& image) {
    return make_plan_marker(plan, image.name, "camera", image.camera_from_world.inverse().translation, {});
  });
  return markers;
}

}  // namespace

nlohmann::ordered_json summarize_flight(const Threads& threads, const Workspace& workspace, const Report& report,
                                        const Model& model, nlohmann::ordered_json& warnings) {
  if (!report.map_export && !(report.georeference && report.georeference->geodetic_origin)) return {};
  std::optional<MapPreview> preview;
  try {
    if (report.map_export) preview = read_map_preview(threads, workspace, *report.map_export, model);
  } catch (const InputError& error) {
    warnings.push_back(fmt::format("This page does not show {}", error.what()));
  }
  nlohmann::ordered_json data;
  if (preview) {
    data["images"] = encode_plan_images(*preview);
    data["images"]["is_orthophoto"] = exists(workspace.get_export_path(export_name(ExportFormat::orthophoto)));
  } else {
    preview = {.image = {}, .overlap = {}, .pixel_size_m = 1, .convert_to_pixel = [](Vec3d position) {
                 return Vec2d{position.x, -position.y};
               }};
  }
  const georef::GeoreferenceSummary summary = report.georeference.value_or(georef::GeoreferenceSummary{});
  data["unit_m"] = preview->pixel_size_m;
  data["markers"] = list_camera_markers(*preview, model, summary.gps_residuals);
  for (const georef::PointResidual& point : summary.points | std::views::take(max_page_table_row_count)) {
    const bool is_measured = point.role != georef::PointRole::unmeasured;
    data["markers"].push_back(
        make_plan_marker(*preview, point.name, georef::point_role_names.at(std::to_underlying(point.role)),
                         point.position, is_measured ? std::optional(point.residual) : std::nullopt));
  }
  return data;
}

void truncate_georeference_lists(nlohmann::ordered_json& stage) {
  stage["rejected_gps_count"] = std::ranges::count_if(
      stage["gps_residuals"], [](const nlohmann::ordered_json& entry) { return !entry.value("is_used", true); });
  stage.erase("gps_residuals");
  stage["point_count"] = truncate_json_list(stage["points"], max_page_table_row_count);
  stage["rejected_mark_count"] = truncate_json_list(stage["rejected_marks"], max_page_table_row_count);
}

}  // namespace rayknit::pipeline
