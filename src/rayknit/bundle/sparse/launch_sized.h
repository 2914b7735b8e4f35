#pragma once

#include "rayknit/bundle/sparse/kernel_args.h"
#include "rayknit/compute/launch.h"

namespace rayknit::sparse {

/// Launches the instantiation of a kernel for `size` unknowns per image.
template <class Kernel>
void launch_sized(const Context& context, int size, int item_count, const Kernel& kernel) {
  switch (size) {
    case radial_size: return launch_warps(context, item_count, Sized<Kernel, radial_size>{kernel});
    case medium_size: return launch_warps(context, item_count, Sized<Kernel, medium_size>{kernel});
    default: return launch_warps(context, item_count, Sized<Kernel, full_size>{kernel});
  }
}

}  // namespace rayknit::sparse
