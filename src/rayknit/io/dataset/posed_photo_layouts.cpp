#include "rayknit/io/dataset/posed_photo_layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "rayknit/io/file/field_reader.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/rotation_fields.h"

namespace rayknit::io {
namespace {

std::vector<Path> list_posed_images(const DatasetDirectory& directory) {
  const Path subdirectory = directory.find({"images", "visualize", "blended_images"});
  std::vector<Path> images =
      subdirectory.empty() ? directory.list_images() : DatasetDirectory(subdirectory).list_images();
  // BlendedMVS has a masked copy of each image, and masks may be stored beside the images.
  std::erase_if(images, [](const Path& image) {
    const std::string stem = to_lower_case(image.stem().string());
    return stem.contains("_masked") || stem.ends_with(".mask") || stem.starts_with(dynamic_mask_prefix);
  });
  return images;
}

/// Skips lines without a number, such as `CONTOUR`, `extrinsic` and `depth range`.
std::vector<double> read_camera_values(const Threads& threads, const Path& path, std::size_t min_count,
                                       std::size_t max_count) {
  std::vector<double> values;
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    const auto is_number = [&](std::size_t i) { return reader.try_parse_number(i).has_value(); };
    if (std::ranges::none_of(std::views::iota(0UZ, reader.size()), is_number)) continue;
    for (std::size_t i = 0; i < reader.size(); ++i)
      values.push_back(reader.parse_finite_number(i, "an entry of a matrix"));
  }
  if (values.size() < min_count || values.size() > max_count)
    throw_file_error(path, fmt::format("the camera file has {} numbers; expected {}", values.size(), min_count));
  return values;
}

Mat3d load_row_major_matrix(const double* values, int row_stride) {
  const auto get_row = [&](int i) {
    return Vec3d{values[row_stride * i], values[row_stride * i + 1], values[row_stride * i + 2]};
  };
  return transposed(Mat3d{get_row(0), get_row(1), get_row(2)});
}

/// Decomposes the projection matrix [K R | K t], which may have any scale, and has pixel centres at integers.
PosedPhoto decompose_projection(const Path& camera_file, const Path& image, Mat3d kr, Vec3d kt) {
  const double scale = std::copysign(1 / norm(transposed(kr).z), determinant(kr));
  const Mat3d rows = transposed(scale * kr);
  const double cx = dot(rows.x, rows.z), cy = dot(rows.y, rows.z);
  const Vec3d down = normalized(rows.y - cy * rows.z), right = cross(down, rows.z);
  const double fx = dot(rows.x, right), fy = dot(rows.y, down), skew = dot(rows.x, down);
  if (!(fx > 0 && fy > 0 && std::isfinite(fx + fy))) {
    throw_file_error(camera_file, fmt::format("the projection matrix of {} has fx={:g} and fy={:g}; both must be "
                                              "positive and finite",
                                              image.filename().string(), fx, fy));
  }
  Camera camera = Camera::from({0, 0, fx, fy, cx + 0.5, cy + 0.5});
  // A skew that moves the top row by less than half a pixel is ignored, so that such images are not resampled.
  if (abs(skew * cy / fy) > 0.5) {
    camera.model = CameraModel::skewed_pinhole;
    camera.parameters.push_back(skew);
  }
  const Vec3d center = -(inverse(kr) * kt);
  return {image, camera, Pose::from_centre(Rotation::from_matrix(transposed(Mat3d{right, down, rows.z})), center)};
}

/// `values` is a row-major 3x4 matrix.
PosedPhoto decompose_projection(const Path& camera_file, const Path& image, const double* values) {
  return decompose_projection(camera_file, image, load_row_major_matrix(values, 4), {values[3], values[7], values[11]});
}

PosedPhoto make_posed_photo(const Path& camera_file, const Path& image, const Mat3d& intrinsics, const Mat3d& rotation,
                            Vec3d translation) {
  // A uniformly scaled rotation gives the same projection matrix up to scale.
  if (!(determinant(rotation) > 0) || !to_rotation((1 / std::cbrt(determinant(rotation))) * rotation)) {
    throw_file_error(camera_file,
                     fmt::format("the 3x3 block of the pose of {} is not a rotation", image.filename().string()));
  }
  return decompose_projection(camera_file, image, intrinsics * rotation, intrinsics * translation);
}

/// Calls read_camera(camera file, image) for each image. The camera file's name is the image's name or stem followed by
/// `suffix`.
PosedPhotos read_per_image_cameras(const DatasetDirectory& directory, const DatasetDirectory& camera_directory,
                                   std::string_view suffix, auto read_camera) {
  const auto make_name = [&](const Path& base) { return to_lower_case(base.string()) + std::string(suffix); };
  PosedPhotos result{camera_directory.get_path()};
  for (const Path& image : list_posed_images(directory)) {
    const Path camera_file = camera_directory.find({make_name(image.filename()), make_name(image.stem())});
    if (camera_file.empty()) {
      throw_file_error(image, fmt::format("the camera file {} is missing from {}; add it, or remove the image",
                                          make_name(image.stem()), camera_directory.get_path().string()));
    }
    result.photos.push_back(read_camera(camera_file, image));
    result.camera_files.push_back(camera_file);
  }
  return result;
}

PosedPhotos read_mvsnet(const Threads& threads, const DatasetDirectory& directory) {
  const auto read_camera = [&](const Path& camera_file, const Path& image) {
    // A 4x4 extrinsic matrix, a 3x3 intrinsic matrix, and up to four values for the depth range.
    const std::vector<double> values = read_camera_values(threads, camera_file, 25, 29);
    return make_posed_photo(camera_file, image, load_row_major_matrix(&values[16], 3),
                            load_row_major_matrix(values.data(), 4), {values[3], values[7], values[11]});
  };
  return read_per_image_cameras(directory, directory.open_subdirectory({"cams"}), "_cam.txt", read_camera);
}

DatasetDirectory open_gipuma_cameras(const DatasetDirectory& directory) {
  const Path subdirectory = directory.find({"cameras", "calib", "p", "images"});
  const bool is_top_level = subdirectory.empty() || !directory.list_matching("", {".p"}).empty();
  return is_top_level ? directory : DatasetDirectory(subdirectory);
}

PosedPhotos read_pmvs_or_gipuma(const Threads& threads, const DatasetDirectory& directory) {
  const auto read_camera = [&](const Path& camera_file, const Path& image) {
    return decompose_projection(camera_file, image, read_camera_values(threads, camera_file, 12, 12).data());
  };
  if (directory.contains_any({"visualize"}))
    return read_per_image_cameras(directory, directory.open_subdirectory({"txt"}), ".txt", read_camera);
  return read_per_image_cameras(directory, open_gipuma_cameras(directory), ".p", read_camera);
}

PosedPhotos read_middlebury(const Threads& threads, const DatasetDirectory& directory) {
  const Path path = directory.list_matching("", {"_par.txt"}).front();
  PosedPhotos result{.source = path, .camera_files = {path}};
  for (FieldReader reader(threads, path); reader.read_next_row();) {
    // The first line is the image count.
    if (reader.size() == 1 && result.photos.empty()) continue;
    if (reader.size() < 22) reader.require_field_count(22, "a name, K, R and t");
    std::array<double, 21> values{};
    const std::size_t name_field_count = reader.size() - values.size();
    for (std::size_t i = 0; i < values.size(); ++i)
      values.at(i) = reader.parse_finite_number(name_field_count + i, "an entry of a matrix");
    const Path image = directory.get_path() / reader.get_field_text(0, name_field_count);

    result.photos.push_back(make_posed_photo(path, image, load_row_major_matrix(values.data(), 3),
                                             load_row_major_matrix(&values[9], 3),
                                             {values[18], values[19], values[20]}));
  }
  return result;
}

/// The left image is the first by name.
PosedPhotos read_kitti_pair(const Threads& threads, const DatasetDirectory& directory) {
  const Path path = directory.find({"calib.txt"});
  PosedPhotos result{.source = path, .camera_files = {path}};
  const std::vector<Path> images = list_posed_images(directory);
  for (FieldReader reader(threads, path); result.photos.size() < 2 && reader.read_next_row();) {
    reader.require_field_count(13, "a name such as P0: and a 3x4 matrix");
    std::array<double, 12> values{};
    for (std::size_t i = 0; i < values.size(); ++i)
      values.at(i) = reader.parse_finite_number(i + 1, "an entry of the matrix");
    result.photos.push_back(decompose_projection(path, images[result.photos.size()], values.data()));
  }
  return result;
}

Path find_transforms_file(const DatasetDirectory& directory) {
  return directory.find({"transforms.json", "transforms_train.json"});
}

PosedPhotos read_transforms_directory(const Threads& /*threads*/, const DatasetDirectory& directory) {
  return read_transforms(find_transforms_file(directory));
}

}  // namespace

PosedPhotoLayoutReader detect_posed_photo_layout(const DatasetDirectory& directory) {
  if (!find_transforms_file(directory).empty()) return read_transforms_directory;
  if (directory.contains_any({"cams"})) return read_mvsnet;
  if (directory.contains_any({"visualize"}) || !open_gipuma_cameras(directory).list_matching("", {".p"}).empty())
    return read_pmvs_or_gipuma;
  if (!directory.list_matching("", {"_par.txt"}).empty()) return read_middlebury;
  return directory.contains_any({"calib.txt"}) && list_posed_images(directory).size() == 2 ? read_kitti_pair : nullptr;
}

}  // namespace rayknit::io

namespace rayknit {

ListPosedPhotos recognise_posed_photos(const Folder& directory) {
  if (io::detect_posed_photo_layout(io::DatasetDirectory(directory.path())) == nullptr) return nullptr;
  return [](const Threads& threads, const Folder& source) {
    const io::DatasetDirectory dataset(source.path());
    const io::PosedPhotoLayoutReader read_layout = io::detect_posed_photo_layout(dataset);
    if (read_layout == nullptr) io::throw_file_error(source.path(), "the directory has no layout of posed photos");
    return read_layout(threads, dataset);
  };
}

}  // namespace rayknit
