#include "rayknit/pipeline/report/page_view_graph.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>

namespace rayknit::pipeline {
namespace {

constexpr std::size_t max_graph_node_count = 360, max_graph_edge_count = 4000;

nlohmann::ordered_json list_graph_nodes(const nlohmann::ordered_json& graph, std::size_t images_per_node) {
  const std::vector<int> model_indices = graph.at("model_indices");
  nlohmann::ordered_json nodes = nlohmann::ordered_json::array();
  for (std::size_t begin = 0; begin < model_indices.size(); begin += images_per_node) {
    const auto run = std::span(model_indices).subspan(begin, std::min(images_per_node, model_indices.size() - begin));
    // As unsigned, the -1 of an unregistered image is the largest index, so a run shows its worst image.
    nodes.push_back({{"name", graph.at("image_names").at(begin)},
                     {"image_count", run.size()},
                     {"model_index", std::ranges::max(run, {}, [](int i) { return static_cast<unsigned>(i); })}});
  }
  return nodes;
}

std::vector<std::array<std::size_t, 4>> list_graph_edges(const nlohmann::ordered_json& graph,
                                                         std::size_t images_per_node) {
  std::map<std::array<std::size_t, 3>, std::size_t> inlier_counts;
  for (const std::size_t is_rejected : {0, 1}) {
    for (const nlohmann::ordered_json& edge : graph.at(is_rejected != 0 ? "rejected_edges" : "edges")) {
      const auto [first, second, inlier_count] = edge.get<std::array<std::size_t, 3>>();
      if (first / images_per_node == second / images_per_node) continue;
      std::size_t& count = inlier_counts[{first / images_per_node, second / images_per_node, is_rejected}];
      count = std::max(count, inlier_count);
    }
  }
  std::vector<std::array<std::size_t, 4>> edges;
  for (const auto& [key, count] : inlier_counts) edges.push_back({key[0], key[1], count, key[2]});
  std::ranges::stable_sort(edges, std::greater(), [](const auto& edge) { return edge[2]; });
  return {edges.begin(), edges.begin() + static_cast<std::ptrdiff_t>(std::min(edges.size(), max_graph_edge_count))};
}

}  // namespace

void summarize_view_graph(nlohmann::ordered_json& stage) {
  const nlohmann::ordered_json graph = std::move(stage.at("view_graph"));
  const std::size_t images_per_node = graph.at("model_indices").size() / (max_graph_node_count + 1) + 1;
  stage["view_graph"] = {{"nodes", list_graph_nodes(graph, images_per_node)},
                         {"edges", list_graph_edges(graph, images_per_node)},
                         {"edge_count", graph.at("edges").size()},
                         {"rejected_edge_count", graph.at("rejected_edges").size()}};
}

}  // namespace rayknit::pipeline
