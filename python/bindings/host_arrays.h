#pragma once

// Conversions between NumPy arrays and host data such as images and poses.

#include <nanobind/ndarray.h>

#include <memory>

#include "bindings.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/geometry/pose.h"
#include "rayknit/scene/video.h"

namespace rayknit::python {

/// Returns an array over `data`, which `owner` keeps alive. `strides` count elements, and default to contiguous.
template <class T>
nb::object make_numpy_view(std::shared_ptr<const void> owner, T* data, std::initializer_list<std::size_t> shape,
                           std::initializer_list<std::int64_t> strides = {}) {
  using Owner = std::shared_ptr<const void>;
  const nb::capsule capsule(new Owner(std::move(owner)),
                            [](void* pointer) noexcept { delete static_cast<Owner*>(pointer); });
  return nb::ndarray<nb::numpy, T>(data, shape, capsule, strides).cast();
}

/// Returns an array that owns `values`.
template <class Vector>
nb::object make_numpy_array(Vector values, std::initializer_list<std::size_t> shape,
                            std::initializer_list<std::int64_t> strides = {}) {
  const auto owner = std::make_shared<Vector>(std::move(values));
  return make_numpy_view(owner, owner->data(), shape, strides);
}

/// Returns [H, W] for one channel, and otherwise [H, W, channels].
inline nb::object make_numpy_array(Image<float> image) {
  const std::size_t height = image.height;
  const std::size_t width = image.width;
  if (image.channels == 1) return make_numpy_array(std::move(image.values), {height, width});
  return make_numpy_array(std::move(image.values), {height, width, static_cast<std::size_t>(image.channels)},
                          {image.width, 1, static_cast<std::int64_t>(image.pixels())});
}

/// Returns uint8 [H, W, 3].
nb::object make_numpy_array(Photo photo);

/// `image` is a uint8 grayscale, RGB or RGBA array or tensor. `name` is its name in error messages.
Photo to_photo(nb::handle image, const char* name);
GreyImage to_grayscale_image(nb::handle image, const char* name);

/// Converts the first three rows of `matrix`. Throws InputError unless its left 3 x 3 block is a rotation.
Pose matrix_to_pose(const View<const double, 2>& matrix, std::string_view name);
/// `matrix` is an array of shape [4, 4] or [3, 4].
Pose to_pose(nb::handle matrix, const char* name);
/// Returns [4, 4].
nb::object make_numpy_array(const Pose& pose);
/// Appends the 3 x 4 matrix of `pose` in row-major order.
void append_pose_rows(std::vector<double>& values, const Pose& pose);

}  // namespace rayknit::python
