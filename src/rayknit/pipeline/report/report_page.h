#pragma once

#include "rayknit/core/threads.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/scene/model.h"
#include "rayknit/scene/textured_mesh.h"

namespace rayknit::pipeline {

/// Returns the text of report.html: a self-contained page made from a report's `json` and the results in `workspace`.
/// Its size is bounded for any scene. `model` supplies the views, and may be empty. Unless `textured_mesh` is null, it
/// has the contents of the workspace's textured.glb, and is consumed.
std::string render_report_page(const Threads& threads, const Workspace& workspace, std::string_view json,
                               const Model& model = {}, TexturedMesh* textured_mesh = nullptr);

}  // namespace rayknit::pipeline
