#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rayknit/compute/context.h"

namespace rayknit::pipeline {

/// The accuracy of one device on a small rendered scene.
struct DeviceCheck {
  std::string device;
  std::string description;
  /// The fraction of all pixels that are within 1% of the true depth.
  double correct_fraction = 0;
  /// For a GPU, the fraction of all pixels that are within 1% of the CPU's depth.
  std::optional<double> same_as_cpu;
  std::size_t point_count = 0;
  bool passed = false;
};

/// Runs stereo and fusion on the CPU and, if the context uses a GPU, also on that GPU.
std::vector<DeviceCheck> run_self_test(const Context& context);

/// Returns the output of `rayknit info --json`.
std::string format_checks_as_json(const Context& context, const std::vector<DeviceCheck>& checks);

}  // namespace rayknit::pipeline
