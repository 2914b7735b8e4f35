#include "rayknit/sfm/map_images.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

#include "rayknit/core/disjoint_sets.h"
#include "rayknit/sfm/mapper/component_mapper.h"
#include "rayknit/sfm/mapper/diagnostics.h"
#include "rayknit/sfm/mapper/model_conversion.h"

namespace rayknit::mapping {
namespace {

/// Returns for each image the first of its exact copies, which may be the image itself.
std::vector<int> find_originals(const ViewGraph& graph) {
  DisjointSets copies(graph.images.size());
  for (const TwoViewGeometry& geometry : graph.pairs) {
    if (!geometry.is_duplicate) continue;
    const int a = copies.find_root(geometry.pair.first);
    const int b = copies.find_root(geometry.pair.second);
    copies.merge_sets(max(a, b), min(a, b));
  }
  std::vector<int> originals(graph.images.size());
  for (int i = 0; i < std::ssize(originals); ++i) originals[i] = copies.find_root(i);
  return originals;
}

/// Gives each copy the pose and the camera of its original, and the points at the positions of its keypoints.
void add_copies(std::span<const ImageFeatures> features, const ViewGraph& graph, std::span<const int> originals,
                std::span<Model> models) {
  const std::vector<ImageLocation> locations = locate_images(graph, models);
  for (int i = 0; i < std::ssize(originals); ++i) {
    const auto [model_index, image_index] = locations[originals[i]];
    if (originals[i] == i || model_index == no_model) continue;
    Model& model = models[model_index];
    const PosedImage& original = model.images[image_index];
    PosedImage copy{static_cast<std::uint32_t>(i + 1), original.camera_id, graph.images[i].name,
                    original.camera_from_world, make_model_keypoints(features[i])};
    for (std::uint32_t k = 0; k < min(copy.keypoints.size(), original.keypoints.size()); ++k) {
      const auto& [pixel, point_id] = original.keypoints[k];
      if (point_id == no_point || pixel.x != copy.keypoints[k].pixel.x || pixel.y != copy.keypoints[k].pixel.y)
        continue;
      copy.keypoints[k].point_id = point_id;
      model.points[point_id - 1].track.push_back({copy.id, k});
    }
    model.images.push_back(std::move(copy));
  }
  for (Model& model : models) std::ranges::sort(model.images, {}, &PosedImage::id);
}

/// Returns for each image of `model` its index in `graph`.
std::vector<int> find_input_indices(std::span<const ImageFeatures> features, const ViewGraph& graph,
                                    const Model& model) {
  std::unordered_map<std::string_view, int> indices_by_name;
  for (int i = 0; i < std::ssize(graph.images); ++i) indices_by_name.emplace(graph.images[i].name, i);
  std::vector<int> indices;
  for (const PosedImage& image : model.images) {
    const auto entry = indices_by_name.extract(image.name);
    if (!entry) throw InputError(fmt::format("the model's image {} has no features, or occurs twice", image.name));
    const ImageFeatures& image_features = features[entry.mapped()];
    const auto camera = model.cameras.find(image.camera_id);
    if (camera == model.cameras.end() || camera->second.width != image_features.width ||
        camera->second.height != image_features.height) {
      throw InputError(fmt::format("{}: its camera {} is not in the model, or does not have the image's size of {}x{}",
                                   image.name, image.camera_id, image_features.width, image_features.height));
    }
    indices.push_back(entry.mapped());
  }
  return indices;
}

}  // namespace
}  // namespace rayknit::mapping

namespace rayknit {

MapResult map_images(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                     const MapOptions& options) {
  mapping::validate_view_graph(context, features, graph);
  context.report_progress("map", 0);
  const std::vector<int> originals = mapping::find_originals(graph);
  std::vector<int> input_indices;
  for (int i = 0; i < std::ssize(originals); ++i) {
    if (originals[i] == i) input_indices.push_back(i);
  }
  mapping::MappingLog log;
  log.reasons.resize(graph.images.size());
  const mapping::Problem problem = mapping::make_problem(context, features, graph, options, log, input_indices);
  MapResult result;
  for (const mapping::Problem& component : split_into_components(problem, std::vector(input_indices.size(), true), 2)) {
    const double final_progress =
        log.progress + component.get_image_count() / static_cast<double>(graph.images.size() + 1);
    result.models.append_range(map_component(component) | std::views::as_rvalue);
    log.progress = final_progress;
  }
  mapping::add_copies(features, graph, originals, result.models);
  std::ranges::stable_sort(result.models, std::greater(), [](const Model& model) { return model.images.size(); });
  describe_result(problem, features, graph, originals, result);
  result.step_times = log.step_times;
  context.report_progress("map", 1);
  return result;
}

void triangulate_model(const Context& context, std::span<const ImageFeatures> features, const ViewGraph& graph,
                       Model& model) {
  mapping::validate_view_graph(context, features, graph);
  const std::vector<int> input_indices = mapping::find_input_indices(features, graph, model);
  std::vector<PosedImage*> model_images(graph.images.size());
  for (std::size_t i = 0; i < input_indices.size(); ++i) model_images[input_indices[i]] = &model.images[i];
  const MapOptions options{.use_gps = false};
  mapping::MappingLog log;
  const mapping::Problem problem = mapping::make_problem(context, features, graph, options, log, input_indices);
  mapping::Reconstruction reconstruction;
  for (const mapping::ProblemImage& image : problem.images) {
    const Camera& camera = model.cameras.at(model_images[image.input_index]->camera_id);
    reconstruction.camera_indices.push_back(static_cast<int>(reconstruction.cameras.size()));
    reconstruction.cameras.push_back({camera, camera, IntrinsicsSource::given});
    reconstruction.poses.emplace_back(model_images[image.input_index]->camera_from_world);
  }
  reconstruction.edge_statuses.assign(problem.edges.size(), mapping::EdgeStatus::confirmed);
  Model result = make_model(problem, reconstruction, triangulate_matches(problem, reconstruction));
  if (result.points.empty()) {
    throw EmptyResult(fmt::format(
        "no point can be triangulated: of {} verified pairs among the model's {} images, none has matches that "
        "agree with the poses and have a baseline",
        problem.edges.size(), model.images.size()));
  }
  for (PosedImage& image : result.images) model_images[image.id - 1]->keypoints = std::move(image.keypoints);
  for (SparsePoint& point : result.points) {
    for (Observation& observation : point.track) observation.image_id = model_images[observation.image_id - 1]->id;
  }
  model.points = std::move(result.points);
}

}  // namespace rayknit
