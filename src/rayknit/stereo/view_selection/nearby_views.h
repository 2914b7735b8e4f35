#pragma once

#include <vector>

#include "rayknit/stereo/views.h"

namespace rayknit::mvs {

/// Returns, for each view, up to `max_count` other views that have a different position and a similar viewing
/// direction. They are sorted by their distance, multiplied by a factor that grows with the angle between the views.
std::vector<std::vector<int>> find_nearby_views(const Threads& threads, const std::vector<StereoView>& views,
                                                std::size_t max_count);

}  // namespace rayknit::mvs
