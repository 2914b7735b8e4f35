#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "rayknit/compute/buffer.h"
#include "rayknit/geometry/reprojection.h"

namespace rayknit {

/// A host array that can be uploaded to a device buffer without padding.
template <class T, int rank>
class TestArray {
 public:
  TestArray(const std::int64_t (&shape)[rank], const char* name = "an array")
      : layout_(view_of<T>(nullptr, shape, name)), values_(layout_.size()) {}

  T& operator()(auto... indices) { return make_view(values_.data())(indices...); }
  const T& operator()(auto... indices) const { return make_view(const_cast<T*>(values_.data()))(indices...); }
  [[nodiscard]] std::vector<T>& get_values() { return values_; }
  [[nodiscard]] const std::vector<T>& get_values() const { return values_; }

  View<T, rank> upload(const Context& context) {
    buffer_ = std::make_shared<Buffer<T>>(context, values_);
    return make_view(buffer_->data());
  }
  /// Copies the device buffer back to the host array, and releases the buffer.
  const std::vector<T>& download() {
    buffer_->download(values_);
    buffer_.reset();
    return values_;
  }

 private:
  [[nodiscard]] View<T, rank> make_view(T* data) const {
    View<T, rank> view = layout_;
    view.data = data;
    return view;
  }

  View<T, rank> layout_;
  std::vector<T> values_;
  std::shared_ptr<Buffer<T>> buffer_;
};

inline TestArray<std::int64_t, 1> make_indices(const std::vector<std::int64_t>& values, const char* name) {
  TestArray<std::int64_t, 1> array({std::ssize(values)}, name);
  array.get_values() = values;
  return array;
}

class RandomGenerator {
 public:
  double operator()(double low, double high) { return std::uniform_real_distribution(low, high)(engine); }
  float next_signed_float(double bound) { return static_cast<float>((*this)(-bound, bound)); }
  Vec3d next_vector(double bound) {
    return {next_signed_float(bound), next_signed_float(bound), next_signed_float(bound)};
  }

  std::mt19937 engine{7};
};

inline Pose get_pose(const TestArray<float, 2>& poses, std::int64_t i) {
  return {{poses(i, 6), {poses(i, 3), poses(i, 4), poses(i, 5)}}, {poses(i, 0), poses(i, 1), poses(i, 2)}};
}

inline void set_pose(TestArray<float, 2>& poses, std::int64_t i, const Pose& pose) {
  const auto& [q, t] = pose;
  std::ranges::copy(std::array{t.x, t.y, t.z, q.axis.x, q.axis.y, q.axis.z, q.w}, &poses(i, 0));
}

/// Returns the maximum absolute difference of the elements. NaN counts as infinity.
template <class A, class B>
double compute_max_difference(const std::vector<A>& a, const std::vector<B>& b) {
  EXPECT_EQ(a.size(), b.size());
  double max_difference = 0;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    const double difference = std::abs(static_cast<double>(a[i]) - b[i]);
    max_difference = std::isnan(difference) ? INFINITY : std::max(max_difference, difference);
  }
  return max_difference;
}

}  // namespace rayknit
