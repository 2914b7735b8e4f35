#pragma once

#include <cstdint>
#include <type_traits>

#include "rayknit/compute/scalar.h"

namespace rayknit {

/// An IEEE 754 binary16 number. Kernels convert it with elements.h.
struct Half {
  std::uint16_t bits;
};

/// A non-owning view of an array in the memory of the context's device. Strides are in elements.
template <class T, int rank>
struct View {
  T* data = nullptr;
  std::int64_t shape[rank] = {};
  std::int64_t strides[rank] = {};
  /// The array's name in error messages.
  const char* name = "an array";

  template <class... Index>
  HOST_DEVICE T& operator()(Index... indices) const {
    static_assert(sizeof...(Index) <= rank, "trailing indices may be left out, and are zero");
    std::int64_t offset = 0;
    int axis = 0;
    ((offset += strides[axis++] * indices), ...);
    return data[offset];
  }

  [[nodiscard]] HOST_DEVICE std::int64_t size() const {
    std::int64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    return count;
  }

  template <std::same_as<const T> Constant>
  HOST_DEVICE operator View<Constant, rank>() const {
    View<Constant, rank> view{data, {}, {}, name};
    for (int axis = 0; axis < rank; ++axis) {
      view.shape[axis] = shape[axis];
      view.strides[axis] = strides[axis];
    }
    return view;
  }
};

/// Returns a view of a contiguous array in row-major order.
template <class T, int rank>
View<T, rank> view_of(T* data, const std::int64_t (&shape)[rank], const char* name = "an array") {
  View<T, rank> view{data, {}, {}, name};
  std::int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; stride *= shape[axis--]) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = stride;
  }
  return view;
}

using Indices = View<const std::int64_t, 1>;

HOST_DEVICE bool is_in_range(std::int64_t index, std::int64_t limit) { return index >= 0 && index < limit; }

}  // namespace rayknit

/// Expands `macro` for each supported element type of feature maps.
#define RAYKNIT_EACH_FEATURE_TYPE(macro) \
  macro(rayknit::Half);                  \
  macro(float);                          \
  macro(double)
