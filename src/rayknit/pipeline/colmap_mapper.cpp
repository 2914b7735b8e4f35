#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "rayknit/core/timer.h"
#include "rayknit/io/colmap_model.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/photo.h"
#include "rayknit/pipeline/adjust_output.h"
#include "rayknit/pipeline/colmap_project.h"
#include "rayknit/pipeline/colmap_sfm.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/stages/sfm_results.h"

namespace rayknit::pipeline {
namespace {

/// Sets the graph's pairs from the database's inliers, or from its putative matches if it has no verified pair. The
/// inliers are verified again, since other programs store placeholders as the matrices, and keep static matches.
void read_database_pairs(const Context& context, const io::ColmapDatabase& database, int min_inliers,
                         ColmapProject& project) {
  const io::MatchTable table =
      database.list_pairs(io::MatchTable::verified).empty() ? io::MatchTable::putative : io::MatchTable::verified;
  const std::vector<io::ImageIdPair> id_pairs = database.list_pairs(table);
  if (id_pairs.empty())
    io::throw_file_error(database.get_path(), "it has no matches; run a matcher first, such as exhaustive_matcher");
  const auto find_index = [&](std::uint32_t id) {
    const auto entry = std::ranges::lower_bound(project.image_ids, id);
    return entry != project.image_ids.end() && *entry == id ? static_cast<int>(entry - project.image_ids.begin()) : -1;
  };
  std::vector<PairMatches> matches;
  for (const io::ImageIdPair ids : id_pairs) {
    const ImagePair pair{find_index(ids.first), find_index(ids.second)};
    if (pair.first >= 0 && pair.second >= 0)
      matches.push_back(read_pair_matches(database, table, project, pair).value());
  }
  mapping::verify_view_graph(context, project.features, matches, project.graph, {.min_inliers = min_inliers});
}

/// Reads the keypoints' colors and the images' orientation tags. Returns a warning if some images cannot be read.
std::vector<std::string> read_keypoint_colors(const Context& context, const Path& image_directory,
                                              ColmapProject& project) {
  if (!is_directory(image_directory)) io::throw_file_error(image_directory, "the image directory does not exist");
  PosedImages images{.image_directory = image_directory, .model_path = image_directory, .model = {}};
  for (std::size_t i = 0; i < project.image_ids.size(); ++i) {
    const ViewGraphImage& image = project.graph.images[i];
    const std::uint32_t camera_id = project.camera_ids[image.camera_index];
    images.model.cameras[camera_id] = project.graph.cameras[image.camera_index].camera;
    images.model.images.push_back({project.image_ids[i], camera_id, image.name, {}, {}});
    for (FeatureKeypoint& keypoint : project.features[i].keypoints) keypoint.color = rgba(128, 128, 128);
  }
  try {
    images.read_photos(context, [&](std::size_t i, const Photo& photo) {
      for (FeatureKeypoint& keypoint : project.features[i].keypoints) {
        keypoint.color = photo.at(static_cast<int>(clamp(keypoint.x, 0, photo.width - 1)),
                                  static_cast<int>(clamp(keypoint.y, 0, photo.height - 1)));
      }
      project.graph.images[i].orientation = read_photo_header(images.get_image_path(i)).orientation;
    });
  } catch (const InputError& error) {
    return {fmt::format("the points of some images are gray: {}", error.what())};
  }
  return {};
}

MapOptions make_database_map_options(const ViewGraph& graph, const DatabaseMappingOptions& options) {
  MapOptions result{.keep_camera_groups = graph.cameras.size() == 1,
                    .refine_principal_point = options.refine_principal_point};
  const CameraModel model = graph.cameras[0].camera.model;
  if (std::ranges::all_of(graph.cameras, [&](const CameraGroup& group) { return group.camera.model == model; }))
    result.camera_model = model;
  return result;
}

/// Replaces the ids of a mapped model by the database's. If the mapper has divided a camera, the further parts get ids
/// from `next_camera_id` on.
void assign_database_ids(const ColmapProject& project, std::uint32_t next_camera_id, Model& model) {
  std::map<std::uint32_t, std::uint32_t> camera_ids;
  std::map<std::uint32_t, Camera> cameras;
  for (PosedImage& image : model.images) {
    const auto [entry, is_new] =
        camera_ids.try_emplace(image.camera_id, project.camera_ids[project.graph.images[image.id - 1].camera_index]);
    if (is_new) {
      if (cameras.contains(entry->second)) entry->second = next_camera_id++;
      cameras[entry->second] = model.cameras.at(image.camera_id);
    }
    image.camera_id = entry->second;
    image.id = project.image_ids[image.id - 1];
  }
  model.cameras = std::move(cameras);
  for (SparsePoint& point : model.points) {
    for (Observation& observation : point.track) observation.image_id = project.image_ids[observation.image_id - 1];
  }
}

/// Declares the files of both encodings, since the commit must remove those of a previous model that it does not
/// replace.
void declare_model_files(OutputTransaction& transaction, const std::string& owner, const Path& directory) {
  for (const ModelEncoding encoding : {ModelEncoding::binary, ModelEncoding::text})
    transaction.declare(owner, list_colmap_model_files(directory, encoding));
}

}  // namespace

Report map_database_images(const Context& context, const Path& database_path, const Path& image_directory,
                           const Path& output_directory, const DatabaseMappingOptions& options) {
  const Timer timer;
  const std::string owner = "colmap-mapper";
  const io::ColmapDatabase database(database_path, io::SqliteMode::read);
  std::set<std::string> names;
  if (!options.image_list.empty()) names.insert_range(read_image_names(context.threads(), options.image_list));
  ColmapProject project = read_colmap_project(context, database, DescriptorUse::skip, [&](const std::string& name) {
    return options.image_list.empty() || names.contains(name);
  });
  if (options.has_fixed_intrinsics) {
    for (CameraGroup& group : project.graph.cameras) group.source = IntrinsicsSource::given;
  }
  OutputTransaction transaction(context.threads(), output_directory,
                                {.name = "mapper", .overwrite = options.overwrite, .input_files = {database_path}});
  declare_model_files(transaction, owner, "0");
  transaction.invalidate(owner);

  Report report;
  read_database_pairs(context, database, options.min_inliers, project);
  report.warnings = read_keypoint_colors(context, image_directory, project);
  if (database.has_multi_sensor_rigs())
    report.warnings.emplace_back("the database's rigs are ignored, so each image has a pose of its own");
  MapResult result =
      map_images(context, project.features, project.graph, make_database_map_options(project.graph, options));
  report.map = make_map_report(project.graph, result);
  if (options.has_single_model) result.models.resize(1);
  report.warnings.append_range(list_map_warnings(project.graph, result, output_directory.string()));

  const std::uint32_t next_camera_id = database.read_cameras().rbegin()->first + 1;
  for (std::size_t i = 0; i < result.models.size(); ++i) {
    const Path name = std::to_string(i);
    declare_model_files(transaction, owner, name);
    assign_database_ids(project, next_camera_id, result.models[i]);
    write_colmap_model(context.threads(), transaction.get_staging_directory() / name, result.models[i],
                       ModelEncoding::binary);
  }
  report.warnings.append_range(transaction.commit());
  report.map->seconds = timer.get_elapsed_seconds();
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

Report triangulate_database_matches(const Context& context, const Path& database_path, const Path& image_directory,
                                    const Path& input_directory, const Path& output_directory,
                                    const DatabaseMappingOptions& options) {
  const Timer timer;
  recover_model_files(context.threads(), input_directory);
  Model model = read_colmap_model(context.threads(), input_directory);
  std::map<std::string, std::uint32_t> camera_ids;
  for (const PosedImage& image : model.images) camera_ids[image.name] = image.camera_id;
  const io::ColmapDatabase database(database_path, io::SqliteMode::read);
  ColmapProject project = read_colmap_project(context, database, DescriptorUse::skip,
                                              [&](const std::string& name) { return camera_ids.contains(name); });
  // The model's cameras replace the database's.
  project.graph.cameras.clear();
  project.camera_ids.clear();
  for (ViewGraphImage& image : project.graph.images) {
    image.camera_index = static_cast<int>(project.camera_ids.size());
    project.camera_ids.push_back(camera_ids.at(image.name));
    project.graph.cameras.push_back({model.cameras.at(project.camera_ids.back()), IntrinsicsSource::given});
  }
  OutputTransaction transaction(context.threads(), output_directory,
                                {.name = "", .overwrite = options.overwrite, .input_files = {database_path}});
  if (equivalent(input_directory, output_directory)) {
    transaction.declare_in_place(list_colmap_model_files({}, ModelEncoding::binary));
  } else {
    declare_model_files(transaction, "colmap-point-triangulator", {});
  }

  Report report;
  read_database_pairs(context, database, options.min_inliers, project);
  report.warnings = read_keypoint_colors(context, image_directory, project);
  triangulate_model(context, project.features, project.graph, model);
  write_colmap_model(context.threads(), transaction.get_staging_directory(), model, ModelEncoding::binary);
  report.warnings.append_range(transaction.commit());
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit::pipeline
