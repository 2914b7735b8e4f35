// VisualSFM's NVM has a header and a list of models, which ends with a model without cameras. A model has its cameras,
// as `name f qw qx qy qz Cx Cy Cz r 0`, and its points. With the header NVM_V3_R9T, the rows of the rotation matrix and
// the translation replace the quaternion and the camera center.

#include <algorithm>

#include "rayknit/core/statistics.h"
#include "rayknit/io/bundle_formats.h"
#include "rayknit/io/file/append.h"
#include "rayknit/io/file/rotation_fields.h"

namespace rayknit::io {
namespace {

bool has_rotation_matrices(const NvmLayout& layout) { return layout.header.starts_with("NVM_V3_R9T"); }

/// Returns whether a line that starts with # is a camera whose name does. It then ends in ten or more numbers. A space
/// after the # marks a comment.
bool is_nvm_camera_line(std::string_view line) {
  if (line.starts_with("# ")) return false;
  const std::string_view numeric_suffix = line.substr(line.find_last_not_of("0123456789+-.eE \t"));
  return std::ranges::count_if(numeric_suffix, [](char c) { return c == ' ' || c == '\t'; }) >= 10;
}

void read_nvm_camera(TextReader& reader, BundleFile& file) {
  reader.require_line("a camera");
  std::string name(reader.read_before_last_fields(has_rotation_matrices(file.nvm) ? 15 : 10, "a name"));
  const auto read_vector = [&](std::string_view description) {
    const auto read_value = [&] { return reader.read_number<double>(description); };
    return Vec3d{read_value(), read_value(), read_value()};
  };
  const auto focal_length = reader.read_number<double>("the focal length");
  if (focal_length < 0)
    reader.throw_error(fmt::format("the focal length is {}, and must not be negative", focal_length));
  Pose pose;
  if (has_rotation_matrices(file.nvm)) {
    const Mat3d rows{read_vector("the rotation"), read_vector("the rotation"), read_vector("the rotation")};
    pose = {convert_rows_to_rotation(reader, rows), read_vector("the translation")};
  } else {
    const Rotation rotation = read_quaternion(reader);
    pose = Pose::from_centre(rotation, read_vector("the camera center"));
  }
  const auto distortion = reader.read_number<double>("the distortion");
  reader.read_number<double>("the 0 that ends a camera");
  BundleCamera camera{
      {.model = CameraModel::simple_radial, .width = 0, .height = 0, .parameters = {focal_length, 0, 0, distortion}}};
  camera.distorts_measurements = true;
  camera.constant = file.nvm.header.contains("FixedK");
  file.add_image(std::move(name), camera, pose);
}

/// COLMAP exports measurements relative to the image's corner and omits the principal point. The principal point is
/// then the median offset of the measurements from COLMAP's projection, whose k is -r. It is an image's center, so it
/// is rounded to a multiple of half a pixel.
void estimate_principal_points(BundleFile& file) {
  Bundle& bundle = file.bundle;
  const auto is_nonnegative = [](const BundleObservation& observation) {
    return min(observation.pixel.x, observation.pixel.y) >= 0;
  };
  if (!std::ranges::all_of(bundle.observations, is_nonnegative)) return;

  std::vector<std::array<std::vector<double>, 2>> offsets(bundle.images.size());
  for (const BundleObservation& observation : bundle.observations) {
    const std::vector<double>& nvm_parameters = bundle.cameras[observation.image].parameters;
    const double colmap_parameters[] = {nvm_parameters[0], 0, 0, -nvm_parameters[3]};
    const ProjectionResult<double> projection =
        project(CameraModel::simple_radial, colmap_parameters,
                bundle.frames[observation.image].pose * bundle.points[observation.point]);
    if (!projection.valid) continue;
    offsets[observation.image][0].push_back(observation.pixel.x - projection.position.x);
    offsets[observation.image][1].push_back(observation.pixel.y - projection.position.y);
  }
  const auto compute_rounded_median = [](std::vector<double>& values) {
    return std::round(2 * compute_median(values)) / 2;
  };
  // An offset below this fraction of the focal length is attributed to an inaccurate pose.
  constexpr double min_offset_fraction = 0.02;
  bool has_warned = false;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const Vec2d principal_point{compute_rounded_median(offsets[i][0]), compute_rounded_median(offsets[i][1])};
    std::vector<double>& parameters = bundle.cameras[i].parameters;
    if (!(min(principal_point.x, principal_point.y) > min_offset_fraction * parameters[0])) continue;
    parameters = {parameters[0], principal_point.x, principal_point.y, parameters[3]};
    if (std::exchange(has_warned, true)) continue;
    file.notes.push_back(
        fmt::format("measurements are relative to the image's corner, as COLMAP exports them; the principal points "
                    "were estimated, for example ({}, {}) for {}",
                    principal_point.x, principal_point.y, file.names[i]));
  }
}

}  // namespace

BundleFile read_nvm(const Threads& threads, TextReader& reader) {
  // Each field takes at least a character and a separator.
  constexpr std::size_t min_camera_bytes = 22, min_point_bytes = 14;
  BundleFile file;
  file.format = BundleFormat::nvm;
  reader.require_line("the header");
  file.nvm.header = reader.read_rest_of_line("the header");
  while (reader.read_next_line()) {
    const std::size_t camera_count = reader.read_count("the number of cameras", min_camera_bytes);
    if (camera_count == 0) {
      file.nvm.tail += reader.peek_remaining_text();
      break;
    }
    const std::size_t first_image = file.bundle.images.size();
    if (first_image > 0) file.nvm.later_models.push_back({first_image, file.bundle.points.size()});
    reader.set_data_predicate(is_nvm_camera_line);
    for (std::size_t i = 0; i < camera_count; ++i) read_nvm_camera(reader, file);
    reader.set_data_predicate({});
    reader.require_line("the number of points");
    const std::size_t point_count = reader.read_count("the number of points", min_point_bytes);
    read_point_records(threads, reader, point_count, PointRecordLayout::nvm, first_image, file);
  }
  estimate_principal_points(file);
  return file;
}

void write_nvm(TextWriter& writer, const BundleFile& file) {
  std::vector<CameraRecord> cameras = make_camera_records(file.bundle);
  // Measurements that were read relative to the image's corner are written the same way.
  if (file.format == BundleFormat::nvm) {
    for (CameraRecord& camera : cameras) camera.principal_point = {0, 0};
  }
  const PointRecordWriter point_writer(file, cameras, PointRecordLayout::nvm);
  std::vector<std::array<std::size_t, 2>> model_offsets = file.nvm.later_models;
  model_offsets.insert(model_offsets.begin(), {0, 0});
  model_offsets.push_back({cameras.size(), file.bundle.points.size()});

  writer.write(file.nvm.header + '\n');
  for (std::size_t model_index = 0; model_index + 1 < model_offsets.size(); ++model_index) {
    const auto [first_image, first_point] = model_offsets[model_index];
    const auto [end_image, end_point] = model_offsets[model_index + 1];
    std::string text = fmt::format("\n{}\n", end_image - first_image);
    const auto append_vector = [&](Vec3d v) { append_formatted(text, FMT_COMPILE(" {} {} {}"), v.x, v.y, v.z); };
    for (std::size_t i = first_image; i < end_image; ++i) {
      const Pose& pose = cameras[i].camera_from_world;
      text += fmt::format("{}\t{}", file.names[i], cameras[i].focal_length);
      if (has_rotation_matrices(file.nvm)) {
        const Mat3d rows = transposed(pose.rotation.matrix());
        for (const Vec3d v : {rows.x, rows.y, rows.z, pose.translation}) append_vector(v);
      } else {
        text += fmt::format(" {}", pose.rotation.w);
        for (const Vec3d v : {pose.rotation.axis, pose.centre()}) append_vector(v);
      }
      text += fmt::format(" {} 0\n", cameras[i].k1);
    }
    writer.write(text + fmt::format("\n{}\n", end_point - first_point));
    point_writer.write_points(writer, first_point, end_point, first_image);
  }
  writer.write('\n' + file.nvm.tail);
}

}  // namespace rayknit::io
