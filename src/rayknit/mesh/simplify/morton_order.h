#pragma once

#include <functional>

#include "rayknit/core/array.h"
#include "rayknit/core/threads.h"
#include "rayknit/geometry/vector.h"

namespace rayknit::meshing {

/// Returns the indices in [0, count), stably sorted along a Morton curve through the points get_point(index), so that
/// consecutive ones are close to each other. Several threads call `get_point`.
Array<std::int32_t> compute_morton_order(const Threads& threads, std::size_t count,
                                         const std::function<Vec3f(std::size_t)>& get_point);

}  // namespace rayknit::meshing
