#include "eigen_probe.h"

#include "rayknit/compute/kernel.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE void run(const SolveEigensystems& kernel, const Lanes& at) {
  const auto load_entry = [&](int row) ALWAYS_INLINE { return load(kernel.matrices + row * kernel.width + at.first); };
  const Eigensystem3<Real> system = compute_eigensystem(
      Symmetric3<Real>{load_entry(0), load_entry(1), load_entry(2), load_entry(3), load_entry(4), load_entry(5)});
  const Vec3<Real> triples[] = {system.values, system.vectors.x, system.vectors.y, system.vectors.z};
  float* destination = kernel.results + at.first;
  for (const Vec3<Real>& triple : triples) {
    store(destination, triple.x, at.inside);
    store(destination + kernel.width, triple.y, at.inside);
    store(destination + 2 * kernel.width, triple.z, at.inside);
    destination += 3 * kernel.width;
  }
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(SolveEigensystems);
