#include "support/devices.h"

#include "rayknit/compute/backend.h"
#include "rayknit/core/error.h"

namespace rayknit {

void DeviceTest::SetUp() {
  try {
    context_ = std::make_unique<Context>(ContextOptions{.device = GetParam()});
  } catch (const DeviceError& error) {
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
}

Context DeviceTest::make_context(ContextOptions options) const {
  options.device = get_context().device();
  return Context(options);
}

std::vector<std::string> get_all_devices() {
  std::vector<std::string> names;
  for (const Target target : get_cpu_targets()) names.push_back(std::string("cpu:") + get_target_name(target));
  names.emplace_back("cuda");
  return names;
}

std::string get_device_label(const testing::TestParamInfo<std::string>& info) {
  return info.param.substr(info.param.find(':') + 1);
}

const Threads& get_host_threads() {
  static const Threads threads(0);
  return threads;
}

}  // namespace rayknit
