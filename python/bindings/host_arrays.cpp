#include "host_arrays.h"

#include <fmt/format.h>

#include "call.h"
#include "rayknit/core/error.h"

namespace rayknit::python {

nb::object make_numpy_array(Photo photo) {
  const auto owner = std::make_shared<Photo>(std::move(photo));
  return make_numpy_view(owner, reinterpret_cast<std::uint8_t*>(owner->values.data()),
                         {static_cast<std::size_t>(owner->height), static_cast<std::size_t>(owner->width), 3},
                         {4 * owner->width, 4, 1});
}

Photo to_photo(nb::handle image, const char* name) {
  const nb::object host_array = get_array_library(image, name).to_numpy(image);
  nb::ndarray<const std::uint8_t> bytes;
  const bool is_image = nb::try_cast(host_array, bytes, false) &&
                        (bytes.ndim() == 2 || (bytes.ndim() == 3 && (bytes.shape(2) == 3 || bytes.shape(2) == 4)));
  if (!is_image || std::max(bytes.shape(0), bytes.shape(1)) > max_image_side) {
    throw InputError(
        fmt::format("{} must be uint8, [H, W] or [H, W, 3 or 4], and at most {} pixels a side", name, max_image_side));
  }
  const View<const std::uint8_t, 3> rgb{
      bytes.data(), {}, {bytes.stride(0), bytes.stride(1), bytes.ndim() == 3 ? bytes.stride(2) : 0}};
  const bool has_alpha = bytes.ndim() == 3 && bytes.shape(2) == 4;
  Photo photo(static_cast<int>(bytes.shape(1)), static_cast<int>(bytes.shape(0)));
  const nb::gil_scoped_release gil_release;
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) photo.at(x, y) = rgba(rgb(y, x, 0), rgb(y, x, 1), rgb(y, x, 2));
    for (int x = 0; x < photo.width && has_alpha; ++x) photo.at(x, y) &= rgb(y, x, 3) < 128 ? 0xffffff : ~0U;
  }
  return photo;
}

GreyImage to_grayscale_image(nb::handle image, const char* name) {
  nb::ndarray<const std::uint8_t, nb::ndim<2>, nb::c_contig> bytes;
  if (!nb::try_cast(get_array_library(image, name).to_numpy(image), bytes, false) ||
      std::max(bytes.shape(0), bytes.shape(1)) > max_image_side) {
    return convert_to_grayscale(to_photo(image, name));
  }
  GreyImage gray_image(static_cast<int>(bytes.shape(1)), static_cast<int>(bytes.shape(0)));
  std::copy_n(bytes.data(), bytes.size(), gray_image.values.data());
  return gray_image;
}

Pose matrix_to_pose(const View<const double, 2>& matrix, std::string_view name) {
  const auto get_column = [&](int j) { return Vec3d{matrix(0, j), matrix(1, j), matrix(2, j)}; };
  const Mat3d rotation_matrix{get_column(0), get_column(1), get_column(2)};
  const Rotation rotation = Rotation::from_matrix(rotation_matrix);
  const Mat3d error = rotation_matrix + -1. * rotation.matrix();
  // The tolerance admits the rotations of public datasets, whose entries have errors of 5e-4.
  if (!(norm(error.x) + norm(error.y) + norm(error.z) < 1e-2)) {
    throw InputError(fmt::format("{} must begin with a rotation matrix, and its left 3 x 3 block is not one", name));
  }
  return {rotation, get_column(3)};
}

Pose to_pose(nb::handle matrix, const char* name) {
  const auto values = nb::cast<HostArray<double>>(to_numpy(matrix, name, "float64", 2));
  const View<const double, 2> view = view_of(values.data(), {values.shape_ptr()[0], values.shape_ptr()[1]}, name);
  expect_shape(view, {view.shape[0] == 3 ? 3 : 4, 4});
  return matrix_to_pose(view, view.name);
}

nb::object make_numpy_array(const Pose& pose) {
  std::vector<double> values;
  append_pose_rows(values, pose);
  values.insert(values.end(), {0, 0, 0, 1});
  return make_numpy_array(std::move(values), {4, 4});
}

void append_pose_rows(std::vector<double>& values, const Pose& pose) {
  const Mat3d r = pose.rotation.matrix();
  const Vec3d t = pose.translation;
  values.insert(values.end(), {r.x.x, r.y.x, r.z.x, t.x, r.x.y, r.y.y, r.z.y, t.y, r.x.z, r.y.z, r.z.z, t.z});
}

}  // namespace rayknit::python
