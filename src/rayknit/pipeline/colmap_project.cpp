#include "rayknit/pipeline/colmap_project.h"

#include <fmt/format.h>

#include "rayknit/features/descriptors.h"
#include "rayknit/features/extract.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit::pipeline {
namespace {

void require_database_feature_memory(const Context& context, const io::ColmapDatabase& database,
                                     const ColmapProject& project, DescriptorUse descriptor_use) {
  std::map<std::uint32_t, std::size_t> counts = database.count_keypoints();
  std::size_t bytes = 0;
  for (const std::uint32_t id : project.image_ids)
    bytes += counts[id] * (sizeof(FeatureKeypoint) + (descriptor_use == DescriptorUse::read ? sizeof(Descriptor) : 0));
  if (bytes <= context.get_remaining_host_memory()) return;
  io::throw_file_error(database.get_path(),
                       fmt::format("its features need {} MB, and {} MB are available; raise `memory`", bytes >> 20,
                                   context.get_remaining_host_memory() >> 20));
}

/// Reads one image for each thread at a time, and converts their descriptors in parallel.
void read_database_descriptors(const Context& context, const io::ColmapDatabase& database, ColmapProject& project) {
  const std::size_t batch_size = context.threads().count();
  for (std::size_t begin = 0; begin < project.features.size(); begin += batch_size) {
    std::vector<std::vector<io::DatabaseDescriptor>> batch;
    for (std::size_t i = begin; i < min(begin + batch_size, project.features.size()); ++i) {
      batch.push_back(database.read_descriptors(project.image_ids[i]));
      if (batch.back().size() == project.features[i].keypoints.size()) continue;
      io::throw_file_error(
          database.get_path(),
          fmt::format("{} has {} keypoints and {} descriptors; matching needs a descriptor for each keypoint",
                      project.graph.images[i].name, project.features[i].keypoints.size(), batch.back().size()));
    }
    context.threads().for_each(batch.size(), [&](std::size_t i) {
      std::vector<Descriptor>& descriptors = project.features[begin + i].descriptors;
      descriptors.reserve(batch[i].size());
      for (const io::DatabaseDescriptor& stored : batch[i]) descriptors.push_back(features::import_descriptor(stored));
    });
  }
}

}  // namespace

ColmapProject read_colmap_project(const Context& context, const io::ColmapDatabase& database,
                                  DescriptorUse descriptor_use,
                                  const std::function<bool(const std::string&)>& is_selected) {
  const std::map<std::uint32_t, io::DatabaseCamera> cameras = database.read_cameras();
  const std::vector<io::DatabaseImage> images = database.read_images();
  if (images.empty()) io::throw_file_error(database.get_path(), "it has no images; run feature_extractor first");
  ColmapProject project;
  std::map<std::uint32_t, int> camera_indices;
  for (const io::DatabaseImage& image : images) {
    if (is_selected && !is_selected(image.name)) continue;
    const auto& [camera, has_focal_prior] = cameras.at(image.camera_id);
    const auto [entry, is_new] = camera_indices.try_emplace(image.camera_id, static_cast<int>(camera_indices.size()));
    if (is_new) {
      project.graph.cameras.push_back(
          {camera, has_focal_prior ? IntrinsicsSource::metadata : IntrinsicsSource::unknown});
      project.camera_ids.push_back(image.camera_id);
    }
    project.graph.images.push_back({image.name, entry->second, image.gps_position});
    project.image_ids.push_back(image.id);
    // The database does not record the size at which features were detected. Both programs have this default limit.
    const int reduction = (max(camera.width, camera.height) - 1) / features::ExtractionOptions{}.max_image_size + 1;
    project.features.push_back({camera.width, camera.height, static_cast<float>(reduction), {}, {}});
  }
  if (project.image_ids.empty())
    io::throw_file_error(database.get_path(),
                         fmt::format("it has none of the requested images; its first is named {}", images[0].name));
  require_database_feature_memory(context, database, project, descriptor_use);
  for (std::size_t i = 0; i < project.features.size(); ++i)
    project.features[i].keypoints = database.read_keypoints(project.image_ids[i]);
  if (descriptor_use == DescriptorUse::read) read_database_descriptors(context, database, project);
  return project;
}

std::optional<PairMatches> read_pair_matches(const io::ColmapDatabase& database, io::MatchTable table,
                                             const ColmapProject& project, ImagePair pair) {
  std::optional<std::vector<FeatureMatch>> matches = database.read_matches(table, project.to_id_pair(pair));
  if (!matches) return std::nullopt;
  PairMatches result{pair, std::move(*matches)};
  try {
    mapping::validate_putative_matches(project.features, project.graph, result);
  } catch (const InputError& error) {
    io::throw_file_error(database.get_path(), error.what());
  }
  return result;
}

std::vector<Path> list_colmap_model_files(const Path& directory, ModelEncoding encoding) {
  std::vector<Path> paths = {directory / io::coordinate_system_file_name};
  for (const char* stem : {"cameras", "images", "points3D", "rigs", "frames"})
    paths.push_back(colmap_file(directory, stem, encoding));
  return paths;
}

std::vector<std::string> read_image_names(const Threads& threads, const Path& path) {
  io::TextReader reader(threads, path);
  std::vector<std::string> names;
  while (reader.read_next_line()) names.emplace_back(reader.read_rest_of_line("an image name"));
  return names;
}

}  // namespace rayknit::pipeline
