#include "rayknit/pipeline/report/self_test.h"

#include <nlohmann/json.hpp>

#include "rayknit/compute/backend.h"
#include "rayknit/stereo/fuse.h"
#include "rayknit/stereo/stereo.h"
#include "rayknit/stereo/views.h"
#include "rayknit/synthetic/scene.h"

namespace rayknit::pipeline {
namespace {

// Working devices exceed both thresholds by several percentage points. Their depths differ only at ambiguous pixels.
constexpr double min_correct_fraction = 0.88;
constexpr double min_cpu_agreement = 0.92;

}  // namespace

std::vector<DeviceCheck> run_self_test(const Context& context) {
  const SyntheticScene scene =
      render_scene(context.threads(), {.cameras = std::vector(5, SyntheticOptions::synthetic_camera(320, 240))});
  std::vector<DepthMap> cpu_maps;
  const auto check_device = [&](const Context& device_context) {
    const StereoResult result =
        stereo(device_context, select_views(device_context.threads(), scene.model), scene.photos);
    const std::vector<DepthMap> maps = result.maps.download(false);
    std::vector<Image<float>> depths;
    depths.reserve(maps.size());
    for (const DepthMap& map : maps) depths.push_back(map.depth);

    DeviceCheck check{.device = device_context.device(),
                      .description = device_context.backend().get_description(),
                      .correct_fraction = synthetic::score_depth(depths, scene.truth).within_1_percent,
                      .same_as_cpu = {},
                      .point_count = fuse(result.maps).size()};
    if (device_context.on_gpu()) check.same_as_cpu = synthetic::score_depth(depths, cpu_maps).within_1_percent;
    check.passed = check.correct_fraction >= min_correct_fraction && check.same_as_cpu.value_or(1) >= min_cpu_agreement;
    cpu_maps = maps;
    return check;
  };
  if (!context.on_gpu()) return {check_device(context)};
  return {check_device(Context({.device = "cpu", .threads = context.threads().count()})), check_device(context)};
}

std::string format_checks_as_json(const Context& context, const std::vector<DeviceCheck>& checks) {
  using Json = nlohmann::ordered_json;
  Json entries = Json::array();
  for (const DeviceCheck& check : checks) {
    entries.push_back({{"device", check.device},
                       {"description", check.description},
                       {"correct", check.correct_fraction},
                       {"points", check.point_count},
                       {"passed", check.passed}});
    if (check.same_as_cpu) entries.back()["same_as_cpu"] = *check.same_as_cpu;
  }
  return Json{{"version", RAYKNIT_VERSION},
              {"device", context.device()},
              {"reason", context.reason()},
              {"checks", entries}}
             .dump(2) +
         '\n';
}

}  // namespace rayknit::pipeline
