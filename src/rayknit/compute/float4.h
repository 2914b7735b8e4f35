#pragma once

namespace rayknit {

/// Four aligned floats that are loaded and stored together. Kernels gather scattered data in this unit.
struct alignas(16) Float4 {
  float x, y, z, w;
};

}  // namespace rayknit
