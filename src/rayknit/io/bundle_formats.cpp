#include "rayknit/io/bundle_formats.h"

#include <numeric>

#include "rayknit/io/file/append.h"
#include "rayknit/io/file/parallel_read.h"

namespace rayknit::io {

std::vector<CameraRecord> make_camera_records(const Bundle& bundle) {
  std::vector<CameraRecord> records;
  records.reserve(bundle.images.size());
  for (const BundleImage& image : bundle.images) {
    const BundleCamera& camera = bundle.cameras[image.camera];
    const Pinhole pinhole = camera.paraxial();
    const auto get_coefficient = [&](std::size_t i) {
      return camera.is_pinhole() || i >= camera.parameters.size() ? 0 : camera.parameters[i];
    };
    records.push_back({.camera_from_world = bundle.camera_from_world(image),
                       .focal_length = pinhole.fx,
                       .k1 = get_coefficient(3),
                       .k2 = get_coefficient(4),
                       .principal_point = {pinhole.cx, pinhole.cy}});
  }
  return records;
}

std::vector<std::int32_t> compute_keypoint_indices(const Bundle& bundle) {
  std::vector<std::int32_t> keypoint_counts(bundle.images.size());
  std::vector<std::int32_t> indices;
  indices.reserve(bundle.observations.size());
  for (const BundleObservation& observation : bundle.observations)
    indices.push_back(keypoint_counts[observation.image]++);
  return indices;
}

void read_point_records(const Threads& threads, TextReader& reader, std::size_t point_count, PointRecordLayout layout,
                        std::size_t first_image, BundleFile& file) {
  constexpr std::size_t points_per_chunk = 1024;
  const bool is_bundler = layout == PointRecordLayout::bundler;
  Bundle& bundle = file.bundle;
  const std::vector<TextReader> chunks =
      reader.split_records(point_count, is_bundler ? 3 : 1, points_per_chunk, "points");
  const std::size_t first_point = bundle.points.size();
  bundle.points.resize(first_point + point_count);
  file.colours.resize(first_point + point_count);

  // Each observation is paired with its keypoint index.
  using Observations = std::vector<std::pair<BundleObservation, std::int32_t>>;
  std::vector<Observations> observations_by_chunk(chunks.size());
  read_in_parallel(threads, chunks.size(), [&](std::size_t chunk_index) {
    TextReader chunk = chunks[chunk_index];
    Observations observations;
    for (auto point_index = static_cast<std::uint32_t>(first_point + chunk_index * points_per_chunk);
         chunk.read_next_line(); ++point_index) {
      const auto read_coordinate = [&] { return chunk.read_number<double>("a point's position"); };
      bundle.points[point_index] = {read_coordinate(), read_coordinate(), read_coordinate()};
      if (is_bundler) chunk.read_next_line();
      for (std::uint8_t& channel : file.colours[point_index])
        channel = chunk.read_number<std::uint8_t>("a point's color");
      if (is_bundler) chunk.read_next_line();
      const auto view_count = chunk.read_number<std::uint32_t>("a point's number of views");
      for (std::uint32_t view = 0; view < view_count; ++view) {
        const auto image_index = static_cast<std::uint32_t>(
            first_image + chunk.read_index("a view's camera", bundle.images.size() - first_image));
        const auto keypoint_index = chunk.read_number<std::int32_t>("a view's keypoint");
        const Vec2d pixel{chunk.read_number<double>("a view's x"),
                          (is_bundler ? -1 : 1) * chunk.read_number<double>("a view's y")};
        observations.push_back({{image_index, point_index, pixel}, keypoint_index});
      }
    }
    observations_by_chunk[chunk_index] = std::move(observations);
  });
  for (const Observations& observations : observations_by_chunk) {
    for (const auto& [observation, keypoint_index] : observations) {
      bundle.observations.push_back(observation);
      file.keypoints.push_back(keypoint_index);
    }
  }
}

PointRecordWriter::PointRecordWriter(const BundleFile& file, const std::vector<CameraRecord>& cameras,
                                     PointRecordLayout layout)
    : file_(file),
      cameras_(cameras),
      layout_(layout),
      keypoint_indices_(file.keypoints.empty() ? compute_keypoint_indices(file.bundle) : file.keypoints),
      track_offsets_(file.bundle.points.size() + 2),
      observation_indices_(file.bundle.observations.size()) {
  // This is a counting sort. The offsets start one slot to the right, and the scatter pass advances them into position.
  const auto& observations = file.bundle.observations;
  for (const BundleObservation& observation : observations) ++track_offsets_[observation.point + 2];
  std::partial_sum(track_offsets_.begin(), track_offsets_.end(), track_offsets_.begin());
  for (std::uint32_t i = 0; i < observations.size(); ++i)
    observation_indices_[track_offsets_[observations[i].point + 1]++] = i;
}

std::span<const std::uint32_t> PointRecordWriter::get_track(std::size_t point_index) const {
  return {observation_indices_.data() + track_offsets_[point_index],
          observation_indices_.data() + track_offsets_[point_index + 1]};
}

void PointRecordWriter::write_points(TextWriter& writer, std::size_t first_point, std::size_t end_point,
                                     std::size_t first_image) const {
  const bool is_bundler = layout_ == PointRecordLayout::bundler;
  const char separator = is_bundler ? '\n' : ' ';
  writer.write_records(end_point - first_point, [&](std::string& text, std::size_t offset) {
    const std::size_t point_index = first_point + offset;
    const Vec3d position = file_.bundle.points[point_index];
    const Rgb color = file_.colours.empty() ? unknown_colour : file_.colours[point_index];
    const std::span<const std::uint32_t> track = get_track(point_index);
    append_formatted(text, FMT_COMPILE("{} {} {}{}{} {} {}{}{}"), position.x, position.y, position.z, separator,
                     color[0], color[1], color[2], separator, track.size());
    for (const std::uint32_t i : track) {
      const BundleObservation& observation = file_.bundle.observations[i];
      const Vec2d origin = cameras_[observation.image].principal_point;
      append_formatted(text, FMT_COMPILE(" {} {} {} {}"), observation.image - first_image, keypoint_indices_[i],
                       observation.pixel.x - origin.x,
                       is_bundler ? origin.y - observation.pixel.y : observation.pixel.y - origin.y);
    }
    text += '\n';
  });
}

}  // namespace rayknit::io
