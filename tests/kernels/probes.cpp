#include "kernels/probes.h"

#include "rayknit/stereo/patch_match/kernels/correlation.h"

namespace rayknit::RAYKNIT_TARGET {

DEVICE void run(const Arithmetic& kernel, const Lanes& at) {
  const Real a = load(kernel.a + at.first);
  const Real b = load(kernel.b + at.first);
  const auto store_row = [&](int row, Real value) {
    store(kernel.out + row * kernel.width + at.first, value, at.inside);
  };
  store_row(Arithmetic::rational, (a * b - a) / (abs(b) + 1.f));
  store_row(Arithmetic::root, sqrt(abs(a)));
  store_row(Arithmetic::minimum, min(a, b));
  store_row(Arithmetic::maximum, max(a, b));
  store_row(Arithmetic::exponential, exp_negative(abs(a)));
  store_row(Arithmetic::logarithm, log1p(square(square(square(a / b)))));
  store_row(Arithmetic::selected, select((a < b && !(a > 0.f)) || b >= 20.f, -a, b));
  store_row(Arithmetic::truncated, to_real(to_int(a)));
  store_row(Arithmetic::not_a_number, clamp(sqrt(-1.f - abs(a)), 2.f, 3.f));
  store_row(Arithmetic::looked_up, lookup(kernel.a, (at.x * 7) & 15));
  store_row(Arithmetic::gathered, gather(kernel.b, at.x >> 1));
  store_row(Arithmetic::approximate_reciprocal, approximate_reciprocal(a));
  store_row(Arithmetic::approximate_inverse_sqrt, approximate_inverse_sqrt(abs(a)));
  store_row(Arithmetic::approximate_exponential, approximate_exp_negative(abs(a)));
}

DEVICE void run(const BitOperations& kernel, const Lanes& at) {
  const Int a = load(kernel.a + at.first);
  const auto get_row = [&](int i) { return kernel.out + i * kernel.width; };
  const auto store_row = [&](int i, Int value) { store(get_row(i) + at.first, value, at.inside); };
  store_row(BitOperations::hashed, hash(a));
  store_row(BitOperations::byte_difference, sum_absolute_differences(a, load(kernel.b + at.first)));
  store_row(BitOperations::shifted, shift_right(a, 7) ^ (a >> 3));
  store_row(BitOperations::odd_values, load<2>(kernel.b + 2 * at.first + 1));
  store_row(BitOperations::short_values, load(reinterpret_cast<const std::uint16_t*>(kernel.a) + at.first));
  scatter(get_row(BitOperations::reversed), kernel.width - 1 - at.x, a, at.inside);
}

DEVICE void run(const DoubleFunctions& kernel, const Lanes& at) {
  const Double a = load(kernel.a + at.first);
  const Double b = load(kernel.b + at.first);
  const auto store_row = [&](int row, Double value) {
    const int first = row * kernel.width + at.first;
    store(kernel.out + first, to_real(value / load(kernel.expected + first) - 1), at.inside);
  };
  store_row(DoubleFunctions::angle, atan2(a, b));
  store_row(DoubleFunctions::tangent, tan(a / 20));
  store_row(DoubleFunctions::logarithm, log1p(square(square(a * b))));
  store_row(DoubleFunctions::rational, select(a < b, sqrt(abs(a)), max(a, -b) / b));
}

DEVICE void run(const ScatterMax& kernel, const Lanes& at) {
  scatter_max(kernel.maximum, at.x & (kernel.bin_count - 1), gather_pair(kernel.values, at.x), at.inside);
}

DEVICE Sums<4> run(const Moments& /*kernel*/, const Lanes& at) {
  return {{1.f, to_real(at.x), static_cast<float>(at.y), static_cast<float>(at.layer)}};
}

DEVICE int get_first_index(const CountVisits& kernel, const Lanes& at) {
  return (at.layer * kernel.height + at.y) * kernel.pitch + at.first;
}

DEVICE Mask is_active(const CountVisits& kernel, const Lanes& at) {
  const int index = get_first_index(kernel, at);
  store(kernel.test_counts + index, load(kernel.test_counts + index) + 1, at.inside);
  return at.inside && load(kernel.active + index) != 0;
}

DEVICE void run(const CountVisits& kernel, const Lanes& at) {
  const Int index = at.x + (get_first_index(kernel, at) - at.first);
  scatter(kernel.run_counts, index, gather(kernel.run_counts, index) + 1, at.inside);
}

DEVICE void run(const SampleTexture& kernel, const Lanes& at) {
  const Real x[] = {load(kernel.x + at.first) + texel_center};
  const Real y[] = {load(kernel.y + at.first) + texel_center};
  Real values[1];
  sample(kernel.texture, load(kernel.layer + at.first), x, y, at.inside, values);
  store(kernel.out + at.first, values[0], at.inside);
}

DEVICE void run(const Correlation& kernel, const Lanes& at) {
  const Pixels<> px(kernel.stage, at);
  const Window<mvs::main_sample_count> window(px, kernel.matcher);
  const mvs::Plane<Real> plane =
      mvs::shift_plane(mvs::Plane<Real>{kernel.plane.q, kernel.plane.gx, kernel.plane.gy}, px.x, px.y);
  store(kernel.out + at.y * px.view.width + at.first,
        correlate_shifted(kernel.matcher, px, window, Int(0), plane, 0, at.inside), at.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(Arithmetic);
RAYKNIT_KERNEL(BitOperations);
RAYKNIT_KERNEL(DoubleFunctions);
RAYKNIT_KERNEL(ScatterMax);
RAYKNIT_KERNEL(Moments);
RAYKNIT_KERNEL(CountVisits);
RAYKNIT_KERNEL(SampleTexture);
RAYKNIT_KERNEL(Correlation);
