#pragma once

// The contents of a COLMAP database as the input of structure from motion.

#include <functional>
#include <optional>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/io/colmap_database.h"
#include "rayknit/io/colmap_model.h"

namespace rayknit::pipeline {

/// `graph.images`, `features` and `image_ids` are parallel, in order of the ids.
struct ColmapProject {
  /// Has no pairs.
  ViewGraph graph;
  std::vector<ImageFeatures> features;
  std::vector<std::uint32_t> image_ids;
  /// One for each of `graph.cameras`.
  std::vector<std::uint32_t> camera_ids;

  [[nodiscard]] io::ImageIdPair to_id_pair(ImagePair pair) const {
    return {image_ids[pair.first], image_ids[pair.second]};
  }
};

enum class DescriptorUse { skip, read };

/// Reads the images whose name satisfies `is_selected`, or all if it is empty. Throws InputError if there is none, or
/// if their features exceed the memory budget.
ColmapProject read_colmap_project(const Context& context, const io::ColmapDatabase& database,
                                  DescriptorUse descriptor_use,
                                  const std::function<bool(const std::string&)>& is_selected = {});

/// Empty if the pair has no row. Throws InputError if an index is not that of a keypoint.
std::optional<PairMatches> read_pair_matches(const io::ColmapDatabase& database, io::MatchTable table,
                                             const ColmapProject& project, ImagePair pair);

/// Returns the paths of the files that a model in `directory` may have.
std::vector<Path> list_colmap_model_files(const Path& directory, ModelEncoding encoding);

/// Returns the lines of an image list.
std::vector<std::string> read_image_names(const Threads& threads, const Path& path);

}  // namespace rayknit::pipeline
