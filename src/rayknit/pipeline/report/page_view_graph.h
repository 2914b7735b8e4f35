#pragma once

#include <nlohmann/json.hpp>

namespace rayknit::pipeline {

/// Replaces the view graph in `stage`, the report's stages.map, by one of bounded size for the page. Its `nodes` are
/// runs of consecutive images, and its `edges` are rows of two node indices, the inlier count and a rejection flag.
void summarize_view_graph(nlohmann::ordered_json& stage);

}  // namespace rayknit::pipeline
