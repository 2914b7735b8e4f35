#pragma once

// The view lists of a COLMAP dense workspace.

#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"
#include "rayknit/scene/source_rule.h"

namespace rayknit {

/// Reads patch-match.cfg, which has two lines for each reference image: its name, and then `__all__`, `__auto__, N` or
/// the comma-separated names of its sources. Returns a rule for each of `image_names`, with indices into `image_names`.
std::vector<SourceRule> read_source_rules(const Threads& threads, const Path& path,
                                          std::span<const std::string> image_names);

}  // namespace rayknit
