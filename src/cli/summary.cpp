#include "cli/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "rayknit/pipeline/convert.h"

namespace rayknit::cli {
namespace {

std::string format_duration(double seconds) {
  return seconds < 1 ? fmt::format("{:.0f} ms", 1000 * seconds) : fmt::format("{:.1f} s", seconds);
}

std::string format_count(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string_view describe_model_unit(const Report& report) {
  using enum georef::ReferenceSource;
  const auto source = report.georeference ? report.georeference->source : report.get_geodetic_origin() ? gps : none;
  if (source == control_points) return "in meters, from control points";
  if (source == known_distance) return "in meters, from a known distance";
  return source == gps ? "in meters, from GPS" : "the scale is arbitrary";
}

/// Returns the subject and verb of the sentence that names the output directory.
std::string_view describe_results(const Report& report) {
  if (report.texture && report.fuse)
    return "the cloud is fused.ply, the mesh is mesh.ply and the textured mesh is textured.glb";
  if (report.texture && report.mesh) return "the mesh is mesh.ply and the textured mesh is textured.glb";
  if (report.texture) return "the textured mesh is textured.glb";
  if (report.mesh && report.fuse) return "the cloud is fused.ply and the mesh is mesh.ply";
  if (report.mesh) return "the mesh is mesh.ply";
  if (report.fuse) return "the cloud is fused.ply";
  if (report.stereo) return "the maps are under stereo/";
  if (report.track) return "the poses are trajectory.txt";
  if (report.map) return "the model is sparse/0";
  return "the result is";
}

void print_sfm_summary(const Report& report) {
  if (const auto& features = report.features) {
    fmt::print(stderr, "features: {} in {} photos, {:.1f} megapixels in {}\n", features->feature_count,
               features->image_count, features->megapixels, format_duration(features->seconds));
  }
  if (const auto& match = report.match) {
    fmt::print(stderr, "match: {} pairs in {}; {} verified\n", match->pair_count, format_duration(match->seconds),
               match->verified_pair_count);
  }
  if (const auto& map = report.map; map && !map->models.empty()) {
    fmt::print(stderr, "map: {} of {} photos and {} points in {}; mean error {:.2f} px; {}\n",
               map->registered_image_count, map->image_count, map->models[0].point_count, format_duration(map->seconds),
               map->models[0].mean_error_px, describe_model_unit(report));
  }
}

void print_track_summary(const TrackReport& track) {
  std::string loops = format_count(track.count_loops(LoopKind::loop), "loop");
  if (const std::size_t count = track.count_loops(LoopKind::relocalization); count > 0)
    loops += ", " + format_count(count, "relocalization");
  if (const std::size_t count = track.count_loops(LoopKind::join); count > 0)
    loops += ", " + format_count(count, "join") + " of segments";
  fmt::print(stderr, "track: {} frames in {}; {} lost; {}\n", track.frames, format_duration(track.seconds),
             track.lost_frames.size(), loops);
  if (const auto& video = track.video) {
    fmt::print(stderr, "       {} keyframes; the focal length is {:.1f} px; the scale is {}\n", video->keyframes,
               video->camera.paraxial().fx, video->is_metric ? "metric" : "arbitrary");
    if (video->points > 0)
      fmt::print(stderr, "       {} points in keyframes.ply, and their maps in keyframes/\n", video->points);
  }
}

void print_residual_statistics(std::string_view noun, const georef::ResidualStatistics& statistics) {
  if (statistics.count == 0) return;
  fmt::print(stderr, "       {}: median residual {:.3f} m; RMS {:.3f} m horizontally and {:.3f} m vertically\n",
             format_count(statistics.count, noun), statistics.median_m, statistics.horizontal_rms_m,
             statistics.vertical_rms_m);
}

void print_point_residuals(std::span<const georef::PointResidual> points) {
  constexpr std::size_t max_printed_point_count = 30;
  for (const georef::PointResidual& point : points | std::views::take(max_printed_point_count)) {
    const auto [east, north, up] = point.residual;
    fmt::print(stderr, "       {} ({}){}\n", point.name, georef::point_role_names.at(std::to_underlying(point.role)),
               point.role == georef::PointRole::unmeasured
                   ? ""
                   : fmt::format(": {:+.3f} m east, {:+.3f} m north, {:+.3f} m up", east, north, up));
  }
  if (points.size() > max_printed_point_count)
    fmt::print(stderr, "       {} more points are in report.json\n", points.size() - max_printed_point_count);
}

void print_georeference_summary(const georef::GeoreferenceSummary& summary) {
  if (const auto& origin = summary.geodetic_origin) {
    fmt::print(stderr,
               "georeference: meters east, north and up from latitude {:.7f}, longitude {:.7f}, height {:.2f} m\n",
               origin->x, origin->y, origin->z);
  } else if (summary.source == georef::ReferenceSource::known_distance) {
    fmt::print(stderr, "georeference: in meters, without a position on the Earth\n");
  } else {
    return;
  }
  print_residual_statistics("GPS position", summary.gps);
  print_residual_statistics("control point", summary.control);
  print_residual_statistics("check point", summary.check);
  print_point_residuals(summary.points);
  for (const georef::DistanceResidual& distance : summary.distances) {
    fmt::print(stderr, "       {} to {}: {:g} m, with a residual of {:+.3f} m\n", distance.first_name,
               distance.second_name, distance.distance_m, distance.residual_m);
  }
}

void print_map_export_summary(const MapExportReport& maps) {
  fmt::print(stderr, "maps: {} in {}\n",
             maps.crs.starts_with("EPSG:") ? fmt::format("{} ({})", maps.crs_name, maps.crs) : maps.crs,
             format_duration(maps.seconds));
  if (maps.width > 0) {
    fmt::print(
        stderr,
        "       {} x {} cells of {:.3g} m cover {:.0f} square meters; the ground sample distance is {:.3g} m, and "
        "the median overlap {} photos\n",
        maps.width, maps.height, maps.resolution_m, maps.covered_area_m2, maps.ground_sample_distance_m,
        maps.median_overlap);
  }
  if (maps.point_count > 0) fmt::print(stderr, "       {} points in the LAS file\n", maps.point_count);
}

/// Returns a line that names the maps in `directory`, or an empty string.
std::string describe_map_files(const Path& directory) {
  std::vector<std::string> names;
  for (const ExportFormat format : {ExportFormat::orthophoto, ExportFormat::dsm, ExportFormat::las}) {
    if (exists(directory / export_name(format))) names.push_back((directory / export_name(format)).string());
  }
  return names.empty() ? "" : fmt::format("for a GIS, open {}\n", fmt::join(names, ", "));
}

}  // namespace

void print_summary(const Report& report, const Path& output) {
  if (!report.resumed.empty()) fmt::print(stderr, "resumed: {}\n", report.resumed);
  if (const auto& recording = report.recording) {
    fmt::print(stderr, "input: {} frames in the {} layout; the median depth is {:.2f} m, and {:.0f}% is missing\n",
               recording->frames, recording->layout, recording->median_depth_m, 100 * recording->missing_share);
  }
  if (report.track) print_track_summary(*report.track);
  print_sfm_summary(report);
  if (const auto& adjust = report.adjust) {
    fmt::print(stderr,
               "adjust: {} images, {} points, {} observations in {}: cost {:.9g} to {:.9g}, RMS {:.3f} px; {}\n",
               adjust->images.size(), adjust->points, adjust->count_of(Use::used), format_duration(adjust->seconds),
               adjust->initial_cost, adjust->final_cost, adjust->rms_px(),
               adjust->stop_reason == StopReason::converged ? "converged" : "stopped before convergence");
  }
  if (report.georeference) print_georeference_summary(*report.georeference);
  if (const auto& stereo = report.stereo) {
    fmt::print(stderr, "stereo: {} views, {:.1f} megapixels in {}; {:.1f}% of the pixels kept\n", stereo->views,
               stereo->megapixels(), format_duration(stereo->seconds),
               100. * static_cast<double>(stereo->counts.supported) / static_cast<double>(stereo->counts.pixels));
  }
  if (const auto& fuse = report.fuse)
    fmt::print(stderr, "fuse: {} points in {}\n", fuse->points, format_duration(fuse->seconds));
  if (const auto& mesh = report.mesh) {
    fmt::print(stderr, "mesh: {} triangles in {}, at a voxel size of {:.3g}\n", mesh->triangles,
               format_duration(mesh->seconds), mesh->voxel_size);
  }
  if (const auto& texture = report.texture) {
    fmt::print(stderr, "texture: {} triangles and {} atlas{} from {} views in {}; {:.1f} MB\n", texture->triangle_count,
               texture->atlas_count, texture->atlas_count == 1 ? "" : "es", texture->view_count,
               format_duration(texture->seconds), static_cast<double>(texture->file_bytes) / 1e6);
  }
  if (report.map_export) print_map_export_summary(*report.map_export);
  if (const auto& score = report.score) {
    fmt::print(stderr, "error against the true depth: median {:.3f}%; {:.1f}% of the kept pixels are within 1%\n",
               100 * score->median_error, 100 * score->within_1_percent / score->estimated);
    fmt::print(stderr, "error of the normals: median {:.1f} degrees\n", report.normal_score.median_error_deg);
  }
  const bool has_page = exists(output / "report.html");
  fmt::print(stderr, "done in {}: {} in {}\n", format_duration(report.seconds),
             has_page ? describe_results(report) : "the result is", output.string());
  if (report.map_export && is_directory(output)) fmt::print(stderr, "{}", describe_map_files(output));
  if (has_page && (report.mesh || report.fuse || report.stereo || report.track || report.map || report.texture))
    fmt::print(stderr, "to look at it, open {}\n", (output / "report.html").string());
}

}  // namespace rayknit::cli
