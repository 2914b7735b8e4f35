#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/probes.h"
#include "rayknit/compute/launch.h"
#include "support/devices.h"

namespace rayknit {
namespace {

/// The width is prime, so that the last pack and the last block are partial.
constexpr int width = 211;

class Lanes : public DeviceTest {
 protected:
  template <class T>
  std::vector<T> generate_values(std::size_t count, T low, T high) {
    using Uniform =
        std::conditional_t<std::is_integral_v<T>, std::uniform_int_distribution<T>, std::uniform_real_distribution<T>>;
    std::vector<T> values(count);
    for (T& value : values) value = Uniform(low, high)(random_);
    return values;
  }

 private:
  std::mt19937 random_{1};
};
RUN_ON(Lanes, get_all_devices());

TEST_P(Lanes, ArithmeticMatchesDoublePrecision) {
  const std::vector<float> as = generate_values(width, -30.f, 30.f);
  const std::vector<float> bs = generate_values(width, -30.f, 30.f);
  const Buffer<float> a_on_device = copy_to_device(as);
  const Buffer<float> b_on_device = copy_to_device(bs);
  const Buffer<float> out(get_context(), Arithmetic::row_count * width + 1);
  launch(get_context(), {width}, Arithmetic{a_on_device.data(), b_on_device.data(), out.data(), width});
  const Array<float> results = out.download_first(out.size());
  EXPECT_EQ(results.back(), 0) << "a lane past the grid was stored";
  for (int i = 0; i < width; ++i) {
    const double a = as[i];
    const double b = bs[i];
    const auto result = [&](int row) { return results[row * width + i]; };
    // The tolerances allow a few rounding errors on values up to 30.
    EXPECT_NEAR(result(Arithmetic::rational), (a * b - a) / (std::abs(b) + 1), 2e-5);
    EXPECT_NEAR(result(Arithmetic::root), std::sqrt(std::abs(a)), 2e-6);
    EXPECT_EQ(result(Arithmetic::minimum), std::min(a, b));
    EXPECT_EQ(result(Arithmetic::maximum), std::max(a, b));
    EXPECT_NEAR(result(Arithmetic::exponential) / std::exp(-std::min(std::abs(a), 20.)), 1, 2e-4);
    EXPECT_NEAR(result(Arithmetic::logarithm) / std::log1p(std::pow(a / b, 8)), 1, 3e-6) << a / b;
    EXPECT_EQ(result(Arithmetic::selected), (a < b && a <= 0) || b >= 20 ? -a : b);
    EXPECT_EQ(result(Arithmetic::truncated), std::trunc(a));
    EXPECT_EQ(result(Arithmetic::not_a_number), 2);
    EXPECT_EQ(result(Arithmetic::looked_up), as[i * 7 % 16]);
    EXPECT_EQ(result(Arithmetic::gathered), bs[i / 2]);
    // The tolerances are the documented errors.
    EXPECT_NEAR(result(Arithmetic::approximate_reciprocal) * a, 1, 0x1p-14);
    EXPECT_NEAR(result(Arithmetic::approximate_inverse_sqrt) * std::sqrt(std::abs(a)), 1, 0x1p-14);
    EXPECT_NEAR(result(Arithmetic::approximate_exponential) / std::exp(-std::min(std::abs(a), 20.)), 1.03, 0.032);
  }
}

TEST_P(Lanes, DoublesMatchTheStandardLibrary) {
  std::vector<double> as = generate_values(width, -30., 30.);
  const std::vector<double> bs = generate_values(width, -30., 30.);
  as[3] = 1e-7;
  std::vector<double> expected(DoubleFunctions::row_count * width);
  for (int i = 0; i < width; ++i) {
    const double a = as[i];
    const double b = bs[i];
    expected[DoubleFunctions::angle * width + i] = std::atan2(a, b);
    expected[DoubleFunctions::tangent * width + i] = std::tan(a / 20);
    expected[DoubleFunctions::logarithm * width + i] = std::log1p(std::pow(a * b, 4));
    expected[DoubleFunctions::rational * width + i] = a < b ? std::sqrt(std::abs(a)) : std::max(a, -b) / b;
  }
  const std::array inputs = {copy_to_device(as), copy_to_device(bs), copy_to_device(expected)};
  const Buffer<float> out(get_context(), std::vector(expected.size(), 1.f));
  launch(get_context(), {width},
         DoubleFunctions{inputs[0].data(), inputs[1].data(), inputs[2].data(), out.data(), width});
  EXPECT_THAT(out.download_first(out.size()), testing::Each(testing::FloatNear(0, 1e-14f)));
}

TEST_P(Lanes, OrderingByKeyIsStable) {
  for (const int count : {1, 300, 100'003}) {
    constexpr int key_count = 257;
    const std::vector<std::int32_t> pairs = generate_values(2 * count, 0, key_count - 1);
    std::vector<std::int32_t> expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    const auto get_key = [&](int i) { return pairs[2 * i]; };
    std::ranges::stable_sort(expected, {}, get_key);
    const Buffer<std::int32_t> keys = copy_to_device(pairs);
    const Buffer<std::int32_t> order(get_context(), count);
    const Buffer<std::int32_t> starts(get_context(), key_count + 1);
    get_context().backend().order_by_key(keys.data(), 2, count, key_count, order.data(), starts.data());
    EXPECT_TRUE(std::ranges::equal(order.download_first(count), expected));
    const Array<std::int32_t> actual = starts.download_first(key_count + 1);
    for (int key = 0; key <= key_count; ++key) {
      ASSERT_EQ(actual[key], std::ranges::lower_bound(expected, key, {}, get_key) - expected.begin());
    }
  }
}

std::uint32_t lowbias32(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

TEST_P(Lanes, BitOperationsAreExact) {
  const std::vector<std::int32_t> as = generate_values(width, INT32_MIN, INT32_MAX);
  const std::vector<std::int32_t> bs = generate_values(2 * width, INT32_MIN, INT32_MAX);
  const Buffer<std::int32_t> a_on_device = copy_to_device(as);
  const Buffer<std::int32_t> b_on_device = copy_to_device(bs);
  const Buffer<std::int32_t> out(get_context(), BitOperations::row_count * width);
  launch(get_context(), {width}, BitOperations{a_on_device.data(), b_on_device.data(), out.data(), width});
  const Array<std::int32_t> results = out.download_first(out.size());
  for (int i = 0; i < width; ++i) {
    const auto result = [&](int row) { return results[row * width + i]; };
    int difference = 0;
    for (int shift = 0; shift < 32; shift += 8) difference += std::abs((as[i] >> shift & 255) - (bs[i] >> shift & 255));
    EXPECT_EQ(result(BitOperations::hashed), static_cast<std::int32_t>(lowbias32(as[i])));
    EXPECT_EQ(result(BitOperations::byte_difference), difference);
    EXPECT_EQ(result(BitOperations::shifted), (as[i] >> 7 & 0x1ffffff) ^ (as[i] >> 3));
    EXPECT_EQ(result(BitOperations::odd_values), bs[2 * i + 1]);
    EXPECT_EQ(result(BitOperations::short_values), as[i / 2] >> 16 * (i % 2) & 0xffff);
    EXPECT_EQ(result(BitOperations::reversed), as[width - 1 - i]);
  }
}

TEST_P(Lanes, ScatterMaxIsAtomic) {
  constexpr int bin_count = 2;
  const auto values = generate_values<std::uint64_t>(width, 0, UINT64_MAX);
  const Buffer<std::uint64_t> on_device = copy_to_device(values);
  const Buffer<std::uint64_t> maximum(get_context(), bin_count);
  launch(get_context(), {width, 9}, ScatterMax{on_device.data(), maximum.data(), bin_count});
  std::vector<std::uint64_t> expected(bin_count);
  for (int i = 0; i < width; ++i) expected[i % bin_count] = std::max(expected[i % bin_count], values[i]);
  EXPECT_THAT(maximum.download_first(bin_count), testing::ElementsAreArray(expected));
}

TEST_P(Lanes, ReductionCoversEachPositionOnce) {
  for (const Grid grid : {Grid{1}, Grid{width}, Grid{33, 7, 3}, Grid{width, 101, 2}, Grid{0, 5}}) {
    const double count = 1. * grid.width * grid.height * grid.layer_count;
    EXPECT_THAT(reduce(get_context(), grid, Moments{}),
                testing::ElementsAre(count, count * (grid.width - 1) / 2, count * (grid.height - 1) / 2,
                                     count * (grid.layer_count - 1) / 2));
  }
}

TEST_P(Lanes, SparseKernelRunsOnceAtEachActivePosition) {
  const Grid grid{77, 45, 3};
  constexpr int pitch = 96;
  for (const int active_period : {1, 3, 200, 1'000'000}) {
    std::vector<std::int32_t> inside, active;
    for (int i = 0; i < pitch * grid.height * grid.layer_count; ++i) {
      inside.push_back(i % pitch < grid.width ? 1 : 0);
      active.push_back((1 + 7919 * i) % 100'003 % active_period == 0 ? inside.back() : 0);
    }
    const Buffer<std::int32_t> active_on_device = copy_to_device(active), test_counts(get_context(), active.size()),
                               run_counts(get_context(), active.size());
    launch(get_context(), grid,
           CountVisits{active_on_device.data(), test_counts.data(), run_counts.data(), pitch, grid.height});
    EXPECT_TRUE(std::ranges::equal(test_counts.download_first(active.size()), inside)) << active_period;
    EXPECT_TRUE(std::ranges::equal(run_counts.download_first(active.size()), active)) << active_period;
  }
}

TEST_P(Lanes, SamplingIsBilinear) {
  const Grid extent{37, 23, 3};
  const auto texels = generate_values<std::uint16_t>(extent.width * extent.height * extent.layer_count, 0, 65535);
  const std::vector<float> xs = generate_values(width, 0.f, 35.99f);
  const std::vector<float> ys = generate_values(width, 0.f, 21.99f);
  const std::vector<std::int32_t> layers = generate_values(width, 0, extent.layer_count - 1);
  const auto texture = get_context().backend().make_texture(extent);
  const Buffer<std::uint16_t> images = copy_to_device(texels);
  texture->load(images.data(), extent.layer_count);
  const Buffer<float> x = copy_to_device(xs);
  const Buffer<float> y = copy_to_device(ys);
  const Buffer<std::int32_t> layer = copy_to_device(layers);
  const Buffer<float> out(get_context(), width);
  launch(get_context(), {width}, SampleTexture{texture->get_sampler(), layer.data(), x.data(), y.data(), out.data()});
  const Array<float> results = out.download_first(width);
  for (int i = 0; i < width; ++i) {
    double expected = 0;
    for (const int row : {static_cast<int>(ys[i]), static_cast<int>(ys[i]) + 1}) {
      for (const int column : {static_cast<int>(xs[i]), static_cast<int>(xs[i]) + 1}) {
        expected += (1 - std::abs(1. * xs[i] - column)) * (1 - std::abs(1. * ys[i] - row)) *
                    texels[(layers[i] * extent.height + row) * extent.width + column] / 65535;
      }
    }
    // The interpolation weights have 8 bits on every device.
    EXPECT_NEAR(results[i], expected, 1.5 / 256);
  }
}

TEST_P(Lanes, NonzeroValuesAreFoundInOrder) {
  constexpr int count = 300'007;
  const std::vector<std::int32_t> values = generate_values(count, -1, 1);
  std::vector<std::int32_t> expected;
  for (int i = 0; i < count; ++i) {
    if (values[i] != 0) expected.push_back(i);
  }
  const Buffer<std::int32_t> on_device = copy_to_device(values);
  const Buffer<std::int32_t> indices(get_context(), count);
  const int nonzero_count = get_context().backend().find_nonzero(on_device.data(), count, indices.data());
  EXPECT_TRUE(std::ranges::equal(indices.download_first(nonzero_count), expected));
}

TEST_P(Lanes, BuffersAreZeroedAndRoundTripUploads) {
  // The last count exceeds the size of a GPU's staging buffers.
  for (const std::size_t count : {1, 1000, 9'000'001}) {
    for (int reuse = 0; reuse < 2; ++reuse) {
      Buffer<std::int32_t> buffer(get_context(), count + 3);
      EXPECT_EQ(std::ranges::count(buffer.download_first(count), 0), count);
      std::vector<std::int32_t> values(count);
      std::iota(values.begin(), values.end(), 5);
      buffer.upload(values, 3);
      std::vector<std::int32_t> downloaded(count);
      buffer.download(downloaded, 3);
      EXPECT_TRUE(downloaded == values);
    }
  }
}

}  // namespace
}  // namespace rayknit
