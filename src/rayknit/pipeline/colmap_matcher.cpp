#include <algorithm>
#include <numeric>

#include "rayknit/core/timer.h"
#include "rayknit/pipeline/colmap_project.h"
#include "rayknit/pipeline/colmap_sfm.h"

namespace rayknit::pipeline {
namespace {

/// The database has no capture times, so the sequence of the images is that of their names.
void order_images_by_name(ViewGraph& graph) {
  std::vector<int> order(graph.images.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, [&](int i) -> const std::string& { return graph.images[i].name; });
  for (std::size_t rank = 0; rank < order.size(); ++rank)
    graph.images[order[rank]].capture_time = static_cast<double>(rank);
}

/// Returns the matches of `pairs`. Those that the database lacks are computed and stored.
std::vector<PairMatches> read_or_match_pairs(io::ColmapDatabase& database, const ColmapProject& project,
                                             features::Matcher& matcher, std::span<const ImagePair> pairs,
                                             const features::MatchingOptions& options) {
  io::SqliteTransaction transaction = database.begin_transaction();
  std::vector<PairMatches> results;
  std::vector<ImagePair> new_pairs;
  for (const ImagePair pair : pairs) {
    if (std::optional<PairMatches> stored = read_pair_matches(database, io::MatchTable::putative, project, pair)) {
      results.push_back(std::move(*stored));
    } else {
      new_pairs.push_back(pair);
    }
  }
  for (PairMatches& matches : matcher.match_pairs(project.features, new_pairs, options)) {
    database.add_matches(project.to_id_pair(matches.pair), matches.matches);
    results.push_back(std::move(matches));
  }
  transaction.commit();
  return results;
}

}  // namespace

Report match_database_images(const Context& context, const Path& database_path, mapping::ViewGraphOptions options) {
  const Timer timer;
  mapping::validate_options(options);
  io::ColmapDatabase database(database_path, io::SqliteMode::update);
  ColmapProject project = read_colmap_project(context, database, DescriptorUse::read);
  order_images_by_name(project.graph);
  std::vector<ImagePair> matched_pairs;
  options.match_batch = [&](features::Matcher& matcher, std::span<const ImagePair> pairs) {
    matched_pairs.append_range(pairs);
    return read_or_match_pairs(database, project, matcher, pairs, options.matching);
  };
  const mapping::ViewGraphSummary summary =
      mapping::build_view_graph(context, project.features, project.graph, options);

  io::SqliteTransaction transaction = database.begin_transaction();
  for (const TwoViewGeometry& geometry : project.graph.pairs)
    database.add_geometry(project.to_id_pair(geometry.pair), geometry);
  // The other pairs get a degenerate row, without which COLMAP would verify them again.
  for (const ImagePair pair : matched_pairs) database.add_geometry(project.to_id_pair(pair), {.pair = pair});
  transaction.commit();

  Report report;
  report.match = {timer.get_elapsed_seconds(), summary.matched_pair_count, summary.verified_pair_count,
                  summary.inlier_count};
  if (summary.verified_pair_count == 0)
    report.warnings.emplace_back("no pair of images is verified; the photos must overlap and have texture");
  report.finalize(context, timer.get_elapsed_seconds());
  return report;
}

}  // namespace rayknit::pipeline
