#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/compute/context.h"

namespace rayknit {

/// A fixture that runs a test once for each device, and skips CUDA if there is no GPU.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  [[nodiscard]] const Context& get_context() const { return *context_; }
  /// Creates a context on the same device with other options.
  [[nodiscard]] Context make_context(ContextOptions options) const;

  /// Uploads `values` to a buffer with padding for a pack that extends past the end.
  template <class T>
  [[nodiscard]] Buffer<T> copy_to_device(const std::vector<T>& values) const {
    Buffer<T> buffer(get_context(), values.size() + 2 * max_lane_count);
    buffer.upload(values);
    return buffer;
  }

 private:
  std::unique_ptr<Context> context_;
};

/// Returns the device names of every instruction set that this processor supports, and of CUDA.
std::vector<std::string> get_all_devices();
/// Returns one device name for each backend: the fastest instruction set, and CUDA.
inline std::vector<std::string> get_backend_devices() { return {"cpu", "cuda"}; }
std::string get_device_label(const testing::TestParamInfo<std::string>& info);

/// Returns a thread pool for tests that need no device.
const Threads& get_host_threads();

}  // namespace rayknit

#define RUN_ON(Suite, devices) INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(devices), rayknit::get_device_label)
