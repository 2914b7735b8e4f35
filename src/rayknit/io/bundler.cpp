// Bundler's bundle.out, version 0.3, has the numbers of cameras and points; five lines for each camera (`f k1 k2`, the
// rows of its rotation, and its translation); and three lines for each point. An unregistered camera is all zeros.

#include "rayknit/core/error.h"
#include "rayknit/io/bundle_formats.h"
#include "rayknit/io/file/append.h"
#include "rayknit/io/file/compression.h"
#include "rayknit/io/file/rotation_fields.h"
#include "rayknit/io/photo.h"

namespace rayknit::io {
namespace {

/// Returns the name in a line of an image list, which may end in a fisheye flag (0 or 1) and a focal length.
std::string_view parse_bundler_list_line(std::string_view line) {
  const auto drop_last_field = [](std::string_view text) {
    text = text.substr(0, text.find_last_of(" \t") + 1);
    return text.substr(0, text.find_last_not_of(" \t") + 1);
  };
  const std::string_view name_and_flag = drop_last_field(line), name = drop_last_field(name_and_flag);
  const bool has_focal_length = line.find_first_not_of("0123456789+-.eE \t", name.size()) == std::string_view::npos;
  const std::string_view flag = name_and_flag.substr(name_and_flag.find_last_of(" \t") + 1);
  return !name.empty() && has_focal_length && (flag == "0" || flag == "1") ? name : line;
}

/// Returns the possible paths of the image list, in order of precedence. Bundler writes bundle/bundle.out next to
/// list.txt. Other tools pair NAME.bundle.out with NAME.list.txt, bundle.rd.out with list.rd.txt, or append .list.txt.
std::vector<Path> list_bundler_list_paths(const Path& bundle_path) {
  const Path file_name = strip_compression_suffix(bundle_path).filename();
  std::vector<std::string> names = {file_name.string() + ".list.txt", "list.txt"};
  std::string stem = file_name.stem().string();
  if (const std::size_t offset = stem.rfind("bundle"); offset != std::string::npos && stem != "bundle")
    names.insert(names.begin(), stem.replace(offset, std::string_view("bundle").size(), "list") + ".txt");
  std::vector<Path> paths;
  for (const Path& directory : {bundle_path.parent_path(), bundle_path.parent_path() / ".."}) {
    for (const std::string& name : names) paths.push_back(directory / name);
  }
  return paths;
}

/// Replaces the file's names by those of the first list that has a line for each image. Warns if lists exist and none
/// has.
void read_bundler_image_names(const Threads& threads, const Path& bundle_path, BundleFile& file) {
  std::vector<std::string> warnings;
  for (const Path& list_path : list_bundler_list_paths(bundle_path)) {
    if (std::error_code ignored_error; !is_regular_file(list_path, ignored_error)) continue;
    std::vector<std::string> names;
    try {
      TextReader reader(threads, list_path);
      reader.set_data_predicate([](std::string_view line) {
        return !line.starts_with("# ") && has_photo_extension(parse_bundler_list_line(line));
      });
      while (reader.read_next_line()) names.emplace_back(parse_bundler_list_line(reader.read_rest_of_line("")));
    } catch (const InputError& error) {
      warnings.push_back(fmt::format("{}; the images are named by their indices", error.what()));
      continue;
    }
    if (names.size() == file.names.size()) {
      file.names = std::move(names);
      return;
    }
    warnings.push_back(fmt::format("{} has {} names for {} cameras, so the images are named by their indices",
                                   list_path.string(), names.size(), file.names.size()));
  }
  if (!warnings.empty()) file.notes.push_back(warnings.front());
}

}  // namespace

BundleFile read_bundler(const Threads& threads, TextReader& reader, const Path& path) {
  // Each number takes at least a digit and a separator.
  constexpr std::size_t min_camera_bytes = 30, min_point_bytes = 14;
  reader.require_line("the numbers of cameras and points");
  const std::size_t camera_count = reader.read_count("the number of cameras", min_camera_bytes);
  const std::size_t point_count = reader.read_count("the number of points", min_point_bytes);
  BundleFile file;
  file.format = BundleFormat::bundler;
  file.bundle.sees_behind = true;
  const auto read_row = [&](std::string_view description) {
    reader.require_line(description);
    const auto read_value = [&] { return reader.read_number<double>(description); };
    return Vec3d{read_value(), read_value(), read_value()};
  };
  for (std::size_t i = 0; i < camera_count; ++i) {
    const auto [focal_length, k1, k2] = read_row("a camera's f, k1 and k2");
    const Mat3d rows{read_row("a camera's rotation"), read_row("a camera's rotation"), read_row("a camera's rotation")};
    const Rotation rotation = focal_length == 0 ? Rotation{} : convert_rows_to_rotation(reader, rows);
    file.add_image(std::to_string(i), make_radial_camera(focal_length, k1, k2),
                   flip_camera_axes({rotation, read_row("a camera's translation")}));
  }
  read_point_records(threads, reader, point_count, PointRecordLayout::bundler, 0, file);
  if (reader.read_next_line())
    reader.throw_error(fmt::format("there are more points than the {} that the header declares", point_count));
  read_bundler_image_names(threads, path, file);
  return file;
}

void write_bundler(TextWriter& writer, const BundleFile& file) {
  const std::vector<CameraRecord> cameras = make_camera_records(file.bundle);
  writer.write(fmt::format("# Bundle file v0.3\n{} {}\n", cameras.size(), file.bundle.points.size()));
  writer.write_records(cameras.size(), [&](std::string& text, std::size_t i) {
    const CameraRecord& camera = cameras[i];
    const Pose pose = flip_camera_axes(camera.camera_from_world);
    const Mat3d rows = transposed(pose.rotation.matrix());
    for (const Vec3d row :
         {Vec3d{camera.focal_length, camera.k1, camera.k2}, rows.x, rows.y, rows.z, pose.translation}) {
      const Vec3d values = camera.focal_length == 0 ? Vec3d{0, 0, 0} : row;
      append_formatted(text, FMT_COMPILE("{} {} {}\n"), values.x, values.y, values.z);
    }
  });
  PointRecordWriter(file, cameras, PointRecordLayout::bundler).write_points(writer, 0, file.bundle.points.size(), 0);
}

}  // namespace rayknit::io
