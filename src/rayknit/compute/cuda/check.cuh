#pragma once

#include <cuda_runtime.h>

namespace rayknit {

/// Throws DeviceError unless `status` is cudaSuccess. `action` describes the operation, such as "copying memory".
void check_cuda(cudaError_t status, const char* action);

}  // namespace rayknit
