#include "rayknit/pipeline/stages/sfm_results.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

namespace rayknit::pipeline {
namespace {

MapReport::ModelSummary summarize_model(const Model& model) {
  MapReport::ModelSummary summary{.image_count = model.images.size(), .point_count = model.points.size()};
  for (const SparsePoint& point : model.points) {
    summary.observation_count += point.track.size();
    summary.mean_error_px += point.error_px * static_cast<double>(point.track.size());
  }
  summary.mean_error_px /= static_cast<double>(max<std::size_t>(summary.observation_count, 1));
  return summary;
}

}  // namespace

MapReport make_map_report(const ViewGraph& graph, const MapResult& result) {
  const Model& first_model = result.models.front();
  MapReport report{.image_count = graph.images.size(),
                   .registered_image_count = first_model.images.size(),
                   .cameras = first_model.cameras | std::views::values | std::ranges::to<std::vector>(),
                   .geodetic_origin = first_model.coordinate_system.geodetic_origin,
                   .model_indices = std::vector(graph.images.size(), -1)};
  std::vector<std::string> reasons(graph.images.size());
  for (const UnregisteredImage& image : result.unregistered_images) reasons[image.image_index] = image.description;
  // In reverse, so that an image in several models is assigned to the largest.
  for (const auto& [index, model] : result.models | std::views::enumerate | std::views::reverse) {
    for (const PosedImage& image : model.images) {
      report.model_indices[image.id - 1] = static_cast<int>(index);
      if (index > 0) reasons[image.id - 1] = fmt::format("it is in model {}, which is not connected to model 0", index);
    }
  }
  for (const Model& model : result.models) report.models.push_back(summarize_model(model));
  for (std::size_t i = 0; i < graph.images.size(); ++i) {
    report.image_names.push_back(graph.images[i].name);
    if (report.model_indices[i] != 0) report.unregistered_images.push_back({graph.images[i].name, reasons[i]});
  }
  for (const auto& [pair, inlier_count, is_consistent] : result.pairs)
    (is_consistent ? report.edges : report.rejected_edges).push_back({pair.first, pair.second, inlier_count});
  return report;
}

std::vector<std::string> list_map_warnings(const ViewGraph& graph, const MapResult& result,
                                           const std::string& model_directory) {
  constexpr std::size_t max_listed_count = 5;
  std::vector<std::string> warnings = result.warnings;
  if (result.models.size() > 1) {
    const auto image_counts =
        result.models | std::views::transform([](const Model& model) { return model.images.size(); });
    warnings.push_back(fmt::format(
        "the photos form {0} unconnected models, of {1} images; the largest is {2}/0, and the others are beside it",
        result.models.size(), fmt::join(image_counts, ", "), model_directory));
  }
  const std::size_t unregistered_count = result.unregistered_images.size();
  if (unregistered_count == 0) return warnings;
  std::string& warning =
      warnings.emplace_back(fmt::format("{} of {} photos have no pose:", unregistered_count, graph.images.size()));
  for (const UnregisteredImage& image : result.unregistered_images | std::views::take(max_listed_count))
    warning += fmt::format("\n  {}: {}", graph.images[image.image_index].name, image.description);
  if (unregistered_count > max_listed_count)
    warning += fmt::format("\n  and {} more, which the report lists", unregistered_count - max_listed_count);
  return warnings;
}

}  // namespace rayknit::pipeline
