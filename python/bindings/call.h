#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "devices.h"
#include "exchange.h"
#include "rayknit/compute/backend.h"
#include "rayknit/compute/view.h"

template <>
struct nanobind::detail::dtype_traits<rayknit::Half> {
  static constexpr dlpack::dtype value{static_cast<std::uint8_t>(dlpack::dtype_code::Float), 16, 1};
  static constexpr auto name = const_name("float16");
};

namespace rayknit::python {

/// The bound methods of the adapter in _arrays.py for one array library.
struct ArrayLibrary {
  nb::handle to_dlpack, allocate, allocate_like, to_float32, to_numpy, move_to_device_of, get_stream;
  bool has_read_only_arrays;
  /// The library's DLPack exchange function, or null. It is faster than `to_dlpack`.
  DescribeArray describe;
};

/// Returns the library of `array`. Throws InputError if it is neither a NumPy array nor a PyTorch tensor.
const ArrayLibrary& get_array_library(nb::handle array, const char* name);

/// Converts an array of any supported library and device, or a list, to a NumPy array of `type` and `rank`. The result
/// may be a copy.
nb::object to_numpy(nb::handle array, const char* name, const char* type, int rank);

template <class T>
using HostArray = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

/// The state of one call of a function on arrays. The first array determines the device, the stream and the library of
/// the results. No argument is copied or converted unless a method says so.
class ArrayCall {
 public:
  ArrayCall(nb::handle first_array, const char* name);

  /// If T is not const, `array` must be writable.
  template <class T, int rank>
  View<T, rank> get_view(nb::handle array, const char* name) {
    return make_view<T, rank>(array, name, LeadingAxes::exact);
  }
  /// Merges the leading axes in excess of `rank`, and gives missing leading axes an extent of one.
  template <class T, int rank>
  View<T, rank> get_merged_view(nb::handle array, const char* name) {
    return make_view<T, rank>(array, name, LeadingAxes::merged);
  }
  /// Returns a view with null data if `array` is None.
  template <class T, int rank>
  View<T, rank> get_optional_view(nb::handle array, const char* name) {
    return array.is_none() ? View<T, rank>{} : get_view<T, rank>(array, name);
  }
  Indices get_indices(nb::handle array, const char* name) { return get_view<const std::int64_t, 1>(array, name); }

  /// Returns `array` as contiguous float32, copying it if necessary.
  static nb::object to_float32(nb::handle array, const char* name) {
    return get_array_library(array, name).to_float32(array);
  }

  template <class T, int rank>
  struct Result {
    nb::object array;
    View<T, rank> view;
  };

  /// Allocates an array with the allocator of the caller's library.
  template <class T, int rank>
  Result<T, rank> allocate_result(const std::int64_t (&shape)[rank]) {
    nb::object array = allocate(shape, nb::dtype<T>());
    return {array, get_view<T, rank>(array, "the result")};
  }

  /// Allocates an array with the first array's element type. That takes less time than allocate_result().
  [[nodiscard]] nb::object allocate_like_first(const nb::list& shape) const {
    return library_.allocate_like(first_array_, shape);
  }

  /// Returns whether the first array is float64. Throws InputError if it is neither that nor float32.
  [[nodiscard]] bool is_double_precision() const;

  /// Calls body(T{}), where T is the first array's element type if that is Half or double, and float otherwise.
  nb::object dispatch_feature_type(auto body) const {
    const nb::dlpack::dtype type = arrays_.front().dtype();
    if (type == nb::dtype<Half>()) return body(Half{});
    if (type == nb::dtype<double>()) return body(0.);
    return body(0.f);
  }

  /// Calls body(context) without the GIL.
  auto run(auto body) const {
    std::optional<CurrentGpuGuard> gpu_guard;
    if (gpu_index_ != cpu_device_index) gpu_guard.emplace();
    const BorrowedContext context(gpu_index_, gpu_index_ != cpu_device_index ? get_stream() : nullptr);
    const nb::gil_scoped_release unlocked;
    return body(*context);
  }

 private:
  enum class Access { read_only, read_write };
  enum class LeadingAxes { exact, merged };

  template <class T, int rank>
  View<T, rank> make_view(nb::handle array, const char* name, LeadingAxes leading_axes) {
    View<T, rank> view{nullptr, {}, {}, name};
    constexpr Access access = std::is_const_v<T> ? Access::read_only : Access::read_write;
    view.data = static_cast<T*>(
        read_layout(array, name, nb::dtype<std::remove_const_t<T>>(), access, leading_axes, view.shape, view.strides));
    return view;
  }

  void* read_layout(nb::handle array, const char* name, nb::dlpack::dtype type, Access access, LeadingAxes leading_axes,
                    std::span<std::int64_t> shape, std::span<std::int64_t> strides);
  [[nodiscard]] nb::object allocate(std::span<const std::int64_t> shape, nb::dlpack::dtype type) const;
  [[nodiscard]] void* get_stream() const;

  nb::handle first_array_;
  const char* first_name_;
  const ArrayLibrary& library_;
  int gpu_index_;
  /// These references keep the arrays' memory alive.
  std::vector<nb::ndarray<nb::ro>> arrays_;
};

}  // namespace rayknit::python
