#include "rayknit/pipeline/report/report_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "rayknit/core/concurrent_calls.h"
#include "rayknit/core/error.h"
#include "rayknit/core/statistics.h"
#include "rayknit/image/color_maps.h"
#include "rayknit/io/colmap_map.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/io/photo.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/pipeline/export/mesh_export.h"
#include "rayknit/pipeline/report/page_data.h"
#include "rayknit/pipeline/report/page_flight.h"
#include "rayknit/pipeline/report/page_mesh.h"
#include "rayknit/pipeline/report/page_tracking.h"
#include "rayknit/pipeline/report/page_view_graph.h"

namespace rayknit::pipeline {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view page_template =
#include "report_page.html.inc"
    ;
constexpr std::string_view page_scripts =
#include "report_elements.js.inc"
#include "report_flight.js.inc"
#include "report_scene.js.inc"
#include "report_tracking.js.inc"
    ;

constexpr std::size_t max_page_points = 80'000, max_page_cameras = 1500, max_thumbnails = 36,
                      max_low_coverage_thumbnails = 12;
constexpr std::size_t max_page_lost_frames = 20, max_page_unregistered_images = 2000, max_page_models = 10;
/// The page's rasterizer draws this many triangles interactively. The texels are those of one atlas of the default
/// size.
constexpr std::size_t max_page_triangles = 200'000, max_page_texels = std::size_t{4096} * 4096;
/// The number of points from which the scene's center and radius are estimated.
constexpr std::size_t extent_sample_count = 2000;
constexpr int thumbnail_size_px = 200;
/// The size at which a depth map is sampled to estimate its coverage.
constexpr int coverage_sample_size_px = 48;
/// A view's coverage is the fraction of its pixels that have a depth. It is low below this multiple of the median.
constexpr double low_coverage_ratio = 0.5;

/// Maps world coordinates to those of the page, in which 90% of the given positions lie in the unit sphere.
struct PageFrame {
  explicit PageFrame(const std::vector<Vec3d>& positions) {
    if (positions.empty()) return;
    const auto compute_position_quantile = [&](auto get_value, double fraction) {
      std::vector<double> values(positions.size());
      std::ranges::transform(positions, values.begin(), get_value);
      return compute_quantile(values, fraction);
    };
    center = {compute_position_quantile(&Vec3d::x, 0.5), compute_position_quantile(&Vec3d::y, 0.5),
              compute_position_quantile(&Vec3d::z, 0.5)};
    radius = max(compute_position_quantile([&](Vec3d position) { return norm(position - center); }, 0.9), 1e-30);
  }

  [[nodiscard]] Vec3f operator()(Vec3d position) const { return cast<float>(1 / radius * (position - center)); }

  Vec3d center{0, 0, 0};
  double radius = 1;
};

/// Encodes each camera as 12 floats: its position and its three axes.
std::string encode_page_cameras(const std::vector<Pose>& world_from_cameras, const PageFrame& frame) {
  std::vector<std::pair<Vec3f, Mat3f>> packed;
  for (const std::size_t i : sample_indices(world_from_cameras.size(), max_page_cameras))
    packed.emplace_back(frame(world_from_cameras[i].translation), cast<float>(world_from_cameras[i].rotation.matrix()));
  return encode_base64(packed);
}

/// Returns the members of `object` as JSON, each followed by a comma.
std::string serialize_members(const Json& object) {
  if (object.empty()) return {};
  std::string json = object.dump(-1, ' ', false, Json::error_handler_t::replace);
  json.back() = ',';
  // A '<' can occur only in a JSON string, where it could close the script element.
  std::string text;
  std::size_t begin = 1;
  for (std::size_t end = 0; (end = json.find('<', begin)) != std::string::npos; begin = end + 1)
    text.append(json, begin, end - begin).append("\\u003c");
  return text.append(json, begin);
}

/// A part of the page that is computed concurrently with the others.
struct PageSection {
  Json data = Json::object(), warnings = Json::array();
  /// Further members in the form of serialize_members(), which keeps large strings out of the serial part.
  std::string members;
};

/// Returns a sample of the densest points that the report's `stages` wrote, and stores their origin in `section`.
std::vector<PlyVertex> read_page_points(const Threads& threads, const Workspace& workspace, const Model& model,
                                        const Json& stages, std::size_t max_count, PageSection& section) {
  for (const auto& [file, stage] : {std::pair(workspace.get_cloud_path(), "fuse"),
                                    {workspace.get_mesh_path(), "mesh"},
                                    {workspace.get_keyframe_cloud_path(), "track"}}) {
    if (!stages.contains(stage) || !exists(file)) continue;
    section.data["points_file"] = file.filename().string();
    try {
      if (std::vector<PlyVertex> vertices = PlyReader(file).vertices(threads, max_count); !vertices.empty())
        return vertices;
    } catch (const InputError& error) {
      // The user may have saved the file in another encoding.
      section.warnings.push_back(fmt::format("This page does not show {}", error.what()));
    }
  }
  section.data["points_file"] = "the sparse model";
  std::vector<PlyVertex> vertices;
  for (const std::size_t i : sample_indices(model.points.size(), max_count)) {
    const auto [red, green, blue] = model.points[i].colour;
    vertices.push_back({model.points[i].position, {0, 0, 0}, rgba(red, green, blue)});
  }
  return vertices;
}

std::string encode_page_points(std::span<const PlyVertex> vertices, const PageFrame& frame) {
  std::vector<std::pair<Vec3f, Rgba>> points;
  points.reserve(vertices.size());
  for (const PlyVertex& vertex : vertices) points.emplace_back(frame(vertex.position), vertex.colour);
  return encode_base64(points);
}

/// Appends `bytes` to `pieces` in Base64.
void append_base64_pieces(const Threads& threads, std::span<const std::byte> bytes, std::vector<std::string>& pieces) {
  // A multiple of three bytes needs no padding.
  constexpr std::size_t piece_bytes = std::size_t{3} << 15;
  const std::size_t first_index = pieces.size();
  pieces.resize(first_index + (bytes.size() + piece_bytes - 1) / piece_bytes);
  threads.for_each_chunk(bytes.size(), piece_bytes, [&](std::size_t begin, std::size_t end) {
    pieces[first_index + begin / piece_bytes] = encode_base64(bytes.subspan(begin, end - begin));
  });
}

/// Returns the pieces of a script element for each part of the textured mesh, with its vertices, its triangles and its
/// atlas. They are outside the JSON data, since serializing and parsing megabytes of it is slow.
std::vector<std::string> encode_page_mesh(const Threads& threads, TexturedMesh& mesh, const PageFrame& frame,
                                          PageSection& section) {
  bool has_fewer_triangles = false, has_fewer_texels = false;
  const auto reduce_geometry = [&] {
    for (TexturedPart& part : mesh.parts) {
      threads.for_each_chunk(part.vertices.size(), 1 << 14, [&](std::size_t begin, std::size_t end) {
        for (TexturedVertex& vertex : std::span(part.vertices).subspan(begin, end - begin))
          vertex.position = frame(mesh.origin + cast<double>(vertex.position));
      });
    }
    has_fewer_triangles = cluster_vertices(threads, mesh, max_page_triangles);
  };
  run_concurrently(threads, reduce_geometry,
                   [&] { has_fewer_texels = reduce_atlases(threads, mesh, max_page_texels); });
  section.data["is_mesh_reduced"] = has_fewer_triangles || has_fewer_texels;
  std::vector<std::string> pieces;
  for (const TexturedPart& part : mesh.parts) {
    pieces.emplace_back(R"(<script type="text/plain" class="mesh-part">)");
    append_base64_pieces(threads, std::as_bytes(std::span(part.vertices)), pieces);
    pieces.emplace_back(" ");
    append_base64_pieces(threads, std::as_bytes(std::span(part.triangles)), pieces);
    pieces.emplace_back(" ");
    append_base64_pieces(threads, std::as_bytes(std::span(part.jpeg)), pieces);
    pieces.emplace_back("</script>");
  }
  return pieces;
}

/// Returns the workspace's textured mesh, or one without parts.
TexturedMesh read_page_mesh(const Workspace& workspace, const Json& stages, PageSection& section) {
  const Path path = workspace.get_textured_mesh_path();
  if (!stages.contains("texture") || !exists(path)) return {};
  try {
    return read_textured_glb(path);
  } catch (const InputError& error) {
    section.warnings.push_back(fmt::format("This page does not show {}", error.what()));
    return {};
  }
}

std::vector<Pose> read_page_trajectory(const Threads& threads, const Workspace& workspace, const Json& stages,
                                       const std::optional<Report>& report) {
  // reconstruct() also writes the trajectory of a recording that it does not track.
  const bool has_trajectory =
      stages.contains("track") || (report && report->recording && report->input && !report->input->uses_given_poses);
  std::vector<Pose> trajectory;
  if (has_trajectory && exists(workspace.get_trajectory_path())) {
    for (const TimedPose& pose : read_trajectory(threads, workspace.get_trajectory_path()))
      trajectory.push_back(pose.world_from_camera);
  }
  return trajectory;
}

/// Returns the frame of the points, or without any that of the mesh, or else that of the cameras.
PageFrame choose_page_frame(std::span<const PlyVertex> points, const TexturedMesh& mesh,
                            std::span<const Pose> cameras) {
  std::vector<Vec3d> positions;
  std::ranges::transform(points, std::back_inserter(positions), &PlyVertex::position);
  for (const TexturedPart& part : mesh.parts) {
    for (const std::size_t i : sample_indices(part.vertices.size(), points.empty() ? extent_sample_count : 0))
      positions.push_back(mesh.origin + cast<double>(part.vertices[i].position));
  }
  if (positions.empty()) std::ranges::transform(cameras, std::back_inserter(positions), &Pose::translation);
  return PageFrame(positions);
}

/// Returns the pieces of the mesh's elements.
std::vector<std::string> add_page_scene(const Threads& threads, const Workspace& workspace, const Model& model,
                                        const Json& stages, const std::optional<Report>& report,
                                        TexturedMesh* textured_mesh, PageSection& point_section, PageSection& section) {
  TexturedMesh mesh = textured_mesh != nullptr ? std::move(*textured_mesh) : read_page_mesh(workspace, stages, section);
  const std::vector<Pose> trajectory = read_page_trajectory(threads, workspace, stages, report);
  std::vector<Pose> cameras;
  for (const PosedImage& image : model.images) cameras.push_back(image.camera_from_world.inverse());
  const std::vector<Pose>& poses = cameras.empty() ? trajectory : cameras;
  PageSection discarded_section;
  const PageFrame frame = choose_page_frame(
      read_page_points(threads, workspace, model, stages, extent_sample_count, discarded_section), mesh, poses);
  std::vector<Rotation> rotations;
  std::ranges::transform(poses, std::back_inserter(rotations), &Pose::rotation);
  const Vec3d up = choose_up_direction(report ? &*report : nullptr, rotations);
  section.data.update({{"up_direction", {up.x, up.y, up.z}},
                       {"cameras", encode_page_cameras(cameras, frame)},
                       {"trajectory", encode_page_cameras(trajectory, frame)}});
  // The reports of release 0.1 have no confidences.
  if (report && report->track && !report->track->quality.confidences.empty())
    section.data["tracking"] = summarize_tracking(*report->track, trajectory.size(), max_page_cameras);
  std::vector<std::string> pieces;
  run_concurrently(
      threads, [&] { pieces = encode_page_mesh(threads, mesh, frame, section); },
      [&] {
        std::string points = encode_page_points(
            read_page_points(threads, workspace, model, stages, max_page_points, point_section), frame);
        // Base64 needs no escaping.
        point_section.members = R"("points":")" + std::move(points) + R"(",)";
      });
  return pieces;
}

void add_page_views(const Threads& threads, const Workspace& workspace, const Model& model, Json& data) {
  std::vector<std::string> names;
  for (const PosedImage& image : model.images) {
    if (exists(workspace.get_map_path("depth", image.name))) names.push_back(image.name);
  }
  if (names.empty()) return;
  std::vector<double> coverages(names.size());
  threads.for_each(names.size(), [&](std::size_t i) {
    const Image<float> depth = sample_colmap_map(workspace.get_map_path("depth", names[i]), coverage_sample_size_px);
    coverages[i] = static_cast<double>(std::ranges::count_if(depth.values, [](float z) { return z > 0; })) /
                   static_cast<double>(depth.pixels());
  });
  std::vector<double> reordered_coverages = coverages;
  const double median_coverage = compute_quantile(reordered_coverages, 0.5);
  const double min_coverage = low_coverage_ratio * median_coverage;
  std::vector<std::size_t> shown_indices(names.size());
  std::iota(shown_indices.begin(), shown_indices.end(), 0);
  std::erase_if(shown_indices, [&](std::size_t i) { return coverages[i] >= min_coverage; });
  data.update({{"view_count", names.size()},
               {"low_coverage_view_count", shown_indices.size()},
               {"median_coverage", median_coverage}});
  std::ranges::stable_sort(shown_indices, {}, [&](std::size_t i) { return coverages[i]; });
  shown_indices.resize(min(shown_indices.size(), max_low_coverage_thumbnails));
  std::ranges::copy_if(sample_indices(names.size(), max_thumbnails), std::back_inserter(shown_indices),
                       [&](std::size_t i) { return coverages[i] >= min_coverage; });

  std::vector<Json> views(shown_indices.size());
  threads.for_each(shown_indices.size(), [&](std::size_t k) {
    const std::string& name = names[shown_indices[k]];
    const auto encode_thumbnail = [&](std::string_view kind, auto colorize) {
      return encode_base64(
          encode_jpeg(colorize(sample_colmap_map(workspace.get_map_path(kind, name), thumbnail_size_px))));
    };
    views[k] = {{"name", name},
                {"coverage", coverages[shown_indices[k]]},
                {"has_low_coverage", coverages[shown_indices[k]] < min_coverage},
                {"depth", encode_thumbnail("depth", colorize_depth)},
                {"normal", encode_thumbnail("normal", colorize_normals)}};
  });
  data["views"] = views;
}

/// Removes or truncates the lists whose length grows with the input.
void truncate_stage_lists(Json& stages) {
  if (stages.contains("adjust")) stages["adjust"].erase("images");
  if (stages.contains("track")) {
    Json& stage = stages["track"];
    stage["lost_frame_count"] = truncate_json_list(stage["lost_frames"], max_page_lost_frames);
    stage.erase("loops");
    stage.erase("confidences");
  }
  if (stages.contains("georeference")) truncate_georeference_lists(stages["georeference"]);
  if (stages.contains("map")) {
    Json& stage = stages["map"];
    stage["unregistered_image_count"] = truncate_json_list(stage["unregistered_images"], max_page_unregistered_images);
    truncate_json_list(stage["models"], max_page_models);
    stage.erase("cameras");
    summarize_view_graph(stage);
  }
}

std::string fill_page_template(std::string_view data_text, std::span<const std::string> mesh_pieces) {
  std::vector<std::string_view> pieces;
  std::string_view remaining_template = page_template;
  const auto skip_placeholder = [&](std::string_view placeholder) {
    pieces.push_back(remaining_template.substr(0, remaining_template.find(placeholder)));
    remaining_template.remove_prefix(pieces.back().size() + placeholder.size());
  };
  skip_placeholder("{DATA}");
  pieces.emplace_back(data_text);
  skip_placeholder("{MESH}");
  pieces.append_range(mesh_pieces);
  skip_placeholder("{SCRIPTS}");
  pieces.insert(pieces.end(), {page_scripts, remaining_template});
  std::size_t size = 0;
  for (const std::string_view piece : pieces) size += piece.size();
  std::string html;
  html.reserve(size);
  for (const std::string_view piece : pieces) html += piece;
  return html;
}

}  // namespace

std::string render_report_page(const Threads& threads, const Workspace& workspace, std::string_view json,
                               const Model& model, TexturedMesh* textured_mesh) {
  Json data;
  std::optional<Report> report;
  const auto parse_data = [&] {
    data["report"] = Json::parse(json);
    // The page is passed on to others, so it omits the paths of this machine.
    data["report"].erase("input");
    truncate_stage_lists(data["report"]["stages"]);
  };
  run_concurrently(threads, parse_data, [&] { report = parse_report(json); });
  const Json& stages = data["report"]["stages"];
  PageSection points, scene, flight, views;
  std::vector<std::string> mesh_pieces;
  run_concurrently(
      threads,
      [&] { mesh_pieces = add_page_scene(threads, workspace, model, stages, report, textured_mesh, points, scene); },
      [&] {
        if (report) flight.data["flight"] = summarize_flight(threads, workspace, *report, model, flight.warnings);
      },
      [&] {
        add_page_views(threads, workspace, model, views.data);
        views.members = serialize_members(std::exchange(views.data, Json::object()));
      });
  for (const PageSection* section : {&points, &scene, &flight, &views}) {
    data.update(section->data);
    for (const Json& warning : section->warnings) data["report"]["warnings"].push_back(warning);
  }
  std::string data_text = fmt::format("{{{}{}{}", serialize_members(data), points.members, views.members);
  data_text.back() = '}';
  return fill_page_template(data_text, mesh_pieces);
}

}  // namespace rayknit::pipeline
