// A BAL file has the numbers of cameras, points and observations; `camera point x y` for each observation; a rotation
// vector, a translation, f, k1 and k2 for each camera; and x y z for each point. Line breaks are equivalent to spaces.

#include <numeric>

#include "rayknit/io/bundle_formats.h"
#include "rayknit/io/file/append.h"
#include "rayknit/io/file/parallel_read.h"

namespace rayknit::io {
namespace {

constexpr std::size_t fields_per_observation = 4;
constexpr std::size_t fields_per_camera = 9;
constexpr std::size_t fields_per_point = 3;

std::size_t count_bal_fields(TextReader reader) {
  std::size_t field_count = 0;
  const auto count_fields = [&](std::string_view text) {
    field_count += !text.empty() && text[0] > ' ' ? 1 : 0;
    for (std::size_t i = 1; i < text.size(); ++i)
      field_count += static_cast<unsigned>(text[i - 1] <= ' ') & static_cast<unsigned>(text[i] > ' ');
  };
  if (!reader.peek_remaining_text().contains('#')) {
    count_fields(reader.peek_line());
    count_fields(reader.peek_remaining_text());
  } else {
    while (!reader.peek_line().empty() || reader.read_next_line()) count_fields(reader.read_rest_of_line(""));
  }
  return field_count;
}

/// Stores each field of `reader` in `bundle` or `camera_parameters`. `field_index` is the index of its first field,
/// counted from the end of the header.
void read_bal_fields(TextReader reader, std::size_t field_index, Bundle& bundle, std::span<double> camera_parameters) {
  const std::size_t first_camera_field = fields_per_observation * bundle.observations.size();
  const std::size_t first_point_field = first_camera_field + camera_parameters.size();
  const std::size_t field_count = first_point_field + fields_per_point * bundle.points.size();
  for (; !reader.peek_line().empty() || reader.read_next_line(); ++field_index) {
    if (field_index < first_camera_field) {
      BundleObservation& observation = bundle.observations[field_index / fields_per_observation];
      switch (field_index % fields_per_observation) {
        case 0:
          observation.image =
              reader.read_index("an observation's camera", camera_parameters.size() / fields_per_camera);
          break;
        case 1: observation.point = reader.read_index("an observation's point", bundle.points.size()); break;
        case 2: observation.pixel.x = reader.read_number<double>("an observation's x"); break;
        default: observation.pixel.y = -reader.read_number<double>("an observation's y");
      }
    } else if (field_index < first_point_field) {
      camera_parameters[field_index - first_camera_field] = reader.read_number<double>("a camera's parameter");
    } else if (field_index < field_count) {
      Vec3d& point = bundle.points[(field_index - first_point_field) / fields_per_point];
      *std::array{&point.x, &point.y, &point.z}.at((field_index - first_point_field) % fields_per_point) =
          reader.read_number<double>("a point's coordinate");
    } else {
      reader.throw_error(fmt::format("there are more numbers than the {} that the header declares", field_count));
    }
  }
}

}  // namespace

BundleFile read_bal(const Threads& threads, TextReader& reader) {
  const auto read_header_count = [&](std::string_view description, std::size_t fields_per_record) {
    if (reader.peek_line().empty()) reader.require_line(description);
    return reader.read_count(description, 2 * fields_per_record);
  };
  const std::size_t camera_count = read_header_count("the number of cameras", fields_per_camera);
  const std::size_t point_count = read_header_count("the number of points", fields_per_point);
  const std::size_t observation_count = read_header_count("the number of observations", fields_per_observation);

  const std::vector<TextReader> chunks = reader.split_remaining_text();
  std::vector<std::size_t> field_offsets(chunks.size() + 1);
  threads.for_each(chunks.size(), [&](std::size_t i) { field_offsets[i + 1] = count_bal_fields(chunks[i]); });
  std::partial_sum(field_offsets.begin(), field_offsets.end(), field_offsets.begin());

  BundleFile file;
  Bundle& bundle = file.bundle;
  bundle.sees_behind = true;
  bundle.points.resize(point_count);
  bundle.observations.resize(observation_count);
  std::vector<double> camera_parameters(fields_per_camera * camera_count);
  read_in_parallel(threads, chunks.size(),
                   [&](std::size_t i) { read_bal_fields(chunks[i], field_offsets[i], bundle, camera_parameters); });
  const std::size_t expected_field_count =
      fields_per_observation * observation_count + camera_parameters.size() + fields_per_point * point_count;
  if (field_offsets.back() < expected_field_count) {
    // The error names the last line.
    TextReader last_chunk = chunks.back();
    while (!last_chunk.peek_line().empty() || last_chunk.read_next_line()) last_chunk.read_rest_of_line("");
    last_chunk.throw_error(
        fmt::format("the file ends after {} of the {} numbers that the header declares; it is truncated",
                    field_offsets.back(), expected_field_count));
  }

  for (std::size_t i = 0; i < camera_count; ++i) {
    const double* values = &camera_parameters[fields_per_camera * i];
    const Pose pose{Rotation::from_vector({values[0], values[1], values[2]}), {values[3], values[4], values[5]}};
    file.add_image(std::to_string(i), make_radial_camera(values[6], values[7], values[8]), flip_camera_axes(pose));
  }
  return file;
}

void write_bal(TextWriter& writer, const BundleFile& file) {
  const Bundle& bundle = file.bundle;
  const std::vector<CameraRecord> cameras = make_camera_records(bundle);
  writer.write(fmt::format("{} {} {}\n", cameras.size(), bundle.points.size(), bundle.observations.size()));
  writer.write_records(bundle.observations.size(), [&](std::string& text, std::size_t i) {
    const BundleObservation& observation = bundle.observations[i];
    const Vec2d origin = cameras[observation.image].principal_point;
    append_formatted(text, FMT_COMPILE("{} {} {} {}\n"), observation.image, observation.point,
                     observation.pixel.x - origin.x, origin.y - observation.pixel.y);
  });
  const auto append_vector = [](std::string& text, Vec3d v) {
    append_formatted(text, FMT_COMPILE("{}\n{}\n{}\n"), v.x, v.y, v.z);
  };
  writer.write_records(cameras.size(), [&](std::string& text, std::size_t i) {
    const CameraRecord& camera = cameras[i];
    const Pose pose = flip_camera_axes(camera.camera_from_world);
    for (const Vec3d v : {pose.rotation.vector(), pose.translation, Vec3d{camera.focal_length, camera.k1, camera.k2}})
      append_vector(text, v);
  });
  writer.write_records(bundle.points.size(),
                       [&](std::string& text, std::size_t i) { append_vector(text, bundle.points[i]); });
}

}  // namespace rayknit::io
