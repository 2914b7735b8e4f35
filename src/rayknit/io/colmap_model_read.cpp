#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/dataset/colmap_project.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/parallel_read.h"
#include "rayknit/io/file/rotation_fields.h"
#include "rayknit/io/file/text_reader.h"

namespace rayknit::io {
namespace {

// Text and binary files have the same fields in the same order. The two decoders implement the differences.

class ColmapTextDecoder : public TextReader {
 public:
  static constexpr ModelEncoding encoding = ModelEncoding::text;
  using TextReader::TextReader;
  explicit ColmapTextDecoder(const TextReader& reader) : TextReader(reader) {}

  /// Returns decoders for disjoint ranges of the records.
  std::vector<ColmapTextDecoder> split_into_chunks() {
    const std::vector<TextReader> readers = split_remaining_text();
    return {readers.begin(), readers.end()};
  }

  void read_records(auto read_record) {
    while (read_next_line()) read_record();
  }

  void read_list(auto read_item) {
    while (!peek_line().empty()) read_item();
  }

  /// An image's keypoints are on a separate line. That line is often blank, so the next nonblank line may be the next
  /// image's, which has exactly ten fields or ends in a name. Keypoints are most of the file, so their lines are only
  /// recorded here, and read_deferred_keypoints() parses them in parallel.
  void read_keypoints(std::size_t image_index, const auto& /*read_keypoint*/) {
    if (!read_next_line()) return;
    const std::string_view line = peek_line();
    std::size_t field_count = 1;
    for (std::size_t i = 1; i < line.size() && field_count <= 10; ++i)
      field_count += line[i - 1] <= ' ' && line[i] > ' ' ? 1 : 0;
    if (field_count == 10 ||
        line.find_first_not_of("0123456789+-.eE \t", line.find_last_of(" \t")) != std::string_view::npos) {
      unread_line();
    } else {
      deferred_keypoint_lines_.emplace_back(image_index, *this);
      read_rest_of_line("");
    }
  }

  void read_deferred_keypoints(const Threads& threads, auto read_keypoint) const {
    read_in_parallel(threads, deferred_keypoint_lines_.size(), [&](std::size_t i) {
      const auto& [image_index, reader] = deferred_keypoint_lines_[i];
      ColmapTextDecoder decoder(reader);
      decoder.read_list([&] { read_keypoint(decoder, image_index); });
    });
  }

  std::string read_image_name() { return std::string(read_rest_of_line("the image's name")); }

  std::uint64_t read_point_id() {
    if (!peek_line().starts_with("-1")) return read_number<std::uint64_t>("a keypoint's point id");
    if (const std::string_view id = read_token(""); id != "-1")
      throw_error(fmt::format("a keypoint's point id must be an integer of at least -1, not '{:.40}'", id));
    return no_point;
  }

  CameraModel read_camera_model() {
    const std::string name = read_upper_case_token("the camera model");
    const auto model = find_camera_model(name);
    if (!model)
      throw_error(fmt::format("'{:.40}' is not one of COLMAP's camera models, such as PINHOLE or OPENCV", name));
    return *model;
  }

  SensorType read_sensor_type() {
    const std::string name = read_upper_case_token("the sensor type");
    const auto* entry = std::ranges::find(sensor_type_names, name);
    if (entry == sensor_type_names.end())
      throw_error(fmt::format("the sensor type must be CAMERA or IMU, not '{:.40}'", name));
    return static_cast<SensorType>(entry - sensor_type_names.begin() - 1);
  }

 private:
  std::string read_upper_case_token(std::string_view description) {
    std::string token(read_token(description));
    std::ranges::transform(token, token.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
    return token;
  }

  /// Each entry is an image's index and a reader at its line of keypoints.
  std::vector<std::pair<std::size_t, TextReader>> deferred_keypoint_lines_;
};

class ColmapBinaryDecoder {
 public:
  static constexpr ModelEncoding encoding = ModelEncoding::binary;
  ColmapBinaryDecoder(const Threads& /*threads*/, const Path& path) : path_(path), bytes_(read_file(path)) {}

  /// Binary records have no delimiters, so the file is one chunk.
  std::vector<ColmapBinaryDecoder> split_into_chunks() { return {std::move(*this)}; }

  template <class T>
  T read_number(std::string_view description) {
    T value{};
    if (bytes_.size() - offset_ < sizeof value)
      throw_error(fmt::format("the file ends before {}; it is truncated", description));
    std::memcpy(&value, bytes_.data() + offset_, sizeof value);
    if (!std::isfinite(static_cast<double>(value)))
      throw_error(fmt::format("{} must be a finite number, not {}", description, static_cast<double>(value)));
    offset_ += sizeof value;
    return value;
  }

  void read_records(auto read_record) {
    read_list(read_record);
    if (offset_ != bytes_.size())
      throw_error(fmt::format("{} bytes follow the last record; the file is corrupt", bytes_.size() - offset_));
  }

  /// No memory is reserved from the count, so a corrupt count only fails at the end of the file.
  void read_list(auto read_item) {
    for (auto remaining_count = read_number<std::uint64_t>("a count"); remaining_count > 0; --remaining_count)
      read_item();
  }

  void read_keypoints(std::size_t image_index, auto read_keypoint) {
    read_list([&] { read_keypoint(*this, image_index); });
  }
  void read_deferred_keypoints(const Threads& /*threads*/, const auto& /*read_keypoint*/) const {}

  std::string read_image_name() {
    std::string name;
    while (const char c = read_number<char>("the end of the image's name")) name += c;
    return name;
  }

  std::uint64_t read_point_id() { return read_number<std::uint64_t>("a keypoint's point id"); }

  CameraModel read_camera_model() {
    const auto id = read_number<std::int32_t>("the camera model");
    if (id < 0 || id >= camera_model_count)
      throw_error(fmt::format("{} is not the id of one of COLMAP's camera models", id));
    return static_cast<CameraModel>(id);
  }

  SensorType read_sensor_type() {
    const auto id = read_number<std::int32_t>("the sensor type");
    if (id < -1 || id > 1) throw_error(fmt::format("{} is not a sensor type", id));
    return static_cast<SensorType>(id);
  }

  [[noreturn]] void throw_error(std::string_view message) const {
    throw_file_error(path_, fmt::format("at byte {}: {}", offset_, message));
  }

 private:
  Path path_;
  std::string bytes_;
  std::size_t offset_ = 0;
};

template <class Decoder>
class ColmapModelReader {
 public:
  ColmapModelReader(const Threads& threads, Path directory) : threads_(threads), directory_(std::move(directory)) {}

  Model read_model() && {
    read_records("cameras", &ColmapModelReader::read_camera);
    read_records("images", &ColmapModelReader::read_image).read_deferred_keypoints(threads_, make_keypoint_reader());
    read_points();
    check_keypoints();
    if (exists(get_path("rigs")) || exists(get_path("frames"))) {
      read_records("rigs", &ColmapModelReader::read_rig);
      read_records("frames", &ColmapModelReader::read_frame);
      if (model_.frames.empty() && !model_.rigs.empty() && !model_.images.empty()) {
        throw_file_error(
            get_path("frames"),
            fmt::format("it has no frames for the rigs; restore it, or remove it and {}", get_file_name("rigs")));
      }
    }
    return std::move(model_);
  }

 private:
  [[nodiscard]] Path get_path(std::string_view stem) const { return colmap_file(directory_, stem, Decoder::encoding); }
  [[nodiscard]] std::string get_file_name(std::string_view stem) const { return get_path(stem).filename().string(); }

  Decoder read_records(std::string_view stem, void (ColmapModelReader::*read_record)(Decoder&)) {
    Decoder decoder(threads_, get_path(stem));
    decoder.read_records([&] { (this->*read_record)(decoder); });
    return decoder;
  }

  static std::uint32_t read_uint32(Decoder& decoder, std::string_view description) {
    return decoder.template read_number<std::uint32_t>(description);
  }

  static double read_double(Decoder& decoder, std::string_view description) {
    return decoder.template read_number<double>(description);
  }

  static Vec3d read_vector(Decoder& decoder, std::string_view description) {
    return {read_double(decoder, description), read_double(decoder, description), read_double(decoder, description)};
  }

  static Sensor read_sensor(Decoder& decoder) {
    return {.type = decoder.read_sensor_type(), .id = read_uint32(decoder, "the sensor id")};
  }

  static Pose read_pose(Decoder& decoder) {
    return {read_quaternion(decoder), read_vector(decoder, "the translation")};
  }

  static int read_image_side(Decoder& decoder, std::string_view description) {
    constexpr std::uint64_t max_side = 1'000'000;
    const auto side = decoder.template read_number<std::uint64_t>(description);
    if (side == 0 || side > max_side)
      decoder.throw_error(fmt::format("{} must be from 1 to {} pixels, not {}", description, max_side, side));
    return static_cast<int>(side);
  }

  void read_camera(Decoder& decoder) {
    const std::uint32_t camera_id = read_uint32(decoder, "the camera id");
    Camera camera{.model = decoder.read_camera_model(),
                  .width = read_image_side(decoder, "the width"),
                  .height = read_image_side(decoder, "the height"),
                  .parameters = {}};
    const int parameter_count = get_parameter_count(camera.model);
    for (int i = 1; i <= parameter_count; ++i) {
      camera.parameters.push_back(read_double(
          decoder, fmt::format("parameter {} of {}'s {}", i, get_camera_model_name(camera.model), parameter_count)));
    }
    if (const double focal_length = min(camera.paraxial().fx, camera.paraxial().fy); focal_length <= 0)
      decoder.throw_error(fmt::format("the focal length must be positive, not {}", focal_length));
    if (!model_.cameras.emplace(camera_id, camera).second)
      decoder.throw_error(fmt::format("camera {} is listed twice", camera_id));
  }

  std::function<void(Decoder&, std::size_t)> make_keypoint_reader() {
    return [this](Decoder& decoder, std::size_t image_index) {
      model_.images[image_index].keypoints.push_back(
          {.pixel = {read_double(decoder, "a keypoint's x"), read_double(decoder, "a keypoint's y")},
           .point_id = decoder.read_point_id()});
    };
  }

  void read_image(Decoder& decoder) {
    PosedImage& image = model_.images.emplace_back();
    image.id = read_uint32(decoder, "the image id");
    image.camera_from_world = read_pose(decoder);
    image.camera_id = read_uint32(decoder, "the camera id");
    image.name = decoder.read_image_name();
    if (!image_index_by_id_.emplace(image.id, image_index_by_id_.size()).second)
      decoder.throw_error(fmt::format("image {} is listed twice", image.id));
    if (!model_.cameras.contains(image.camera_id))
      decoder.throw_error(fmt::format("camera {} is not in {}", image.camera_id, get_file_name("cameras")));
    decoder.read_keypoints(model_.images.size() - 1, make_keypoint_reader());
  }

  PosedImage& get_image(const Decoder& decoder, std::uint64_t image_id) {
    const auto entry = image_index_by_id_.find(image_id);
    if (entry == image_index_by_id_.end())
      decoder.throw_error(fmt::format("image {} is not in {}", image_id, get_file_name("images")));
    return model_.images[entry->second];
  }

  void read_points() {
    std::vector<Decoder> chunks = Decoder(threads_, get_path("points3D")).split_into_chunks();
    std::vector<std::vector<SparsePoint>> points_by_chunk(chunks.size());
    read_in_parallel(threads_, chunks.size(), [&](std::size_t i) {
      Decoder decoder = std::move(chunks[i]);
      decoder.read_records([&] { read_point(decoder, points_by_chunk[i].emplace_back()); });
    });
    for (std::vector<SparsePoint>& points : points_by_chunk)
      std::ranges::move(points, std::back_inserter(model_.points));
    point_ids_.reserve(model_.points.size());
    for (const SparsePoint& point : model_.points) {
      if (!point_ids_.insert(point.id).second)
        throw_file_error(get_path("points3D"), fmt::format("point {} is listed twice", point.id));
    }
  }

  void read_point(Decoder& decoder, SparsePoint& point) {
    point.id = decoder.template read_number<std::uint64_t>("the point id");
    point.position = read_vector(decoder, "the position");
    for (std::uint8_t& channel : point.colour) channel = decoder.template read_number<std::uint8_t>("the color");
    point.error_px = read_double(decoder, "the error");
    decoder.read_list([&] {
      const Observation observation{.image_id = read_uint32(decoder, "a track's image id"),
                                    .keypoint = read_uint32(decoder, "a track's keypoint index")};
      const std::size_t keypoint_count = get_image(decoder, observation.image_id).keypoints.size();
      if (observation.keypoint >= keypoint_count) {
        decoder.throw_error(fmt::format("the track refers to keypoint {} of image {}, which has {} keypoints in {}",
                                        observation.keypoint, observation.image_id, keypoint_count,
                                        get_file_name("images")));
      }
      point.track.push_back(observation);
    });
  }

  void check_keypoints() const {
    read_in_parallel(threads_, model_.images.size(), [&](std::size_t i) {
      const PosedImage& image = model_.images[i];
      for (const Keypoint& keypoint : image.keypoints) {
        if (keypoint.point_id == no_point || point_ids_.contains(keypoint.point_id)) continue;
        throw_file_error(get_path("points3D"),
                         fmt::format("point {}, which {} observes, is missing; the file may be truncated",
                                     keypoint.point_id, image.name));
      }
    });
  }

  void read_rig(Decoder& decoder) {
    Rig& rig = model_.rigs.emplace_back();
    rig.id = read_uint32(decoder, "the rig id");
    if (!rig_index_by_id_.emplace(rig.id, rig_index_by_id_.size()).second)
      decoder.throw_error(fmt::format("rig {} is listed twice", rig.id));
    const std::uint32_t sensor_count = read_uint32(decoder, "the sensor count");
    for (std::uint32_t i = 0; i < sensor_count; ++i) {
      RigSensor rig_sensor{.sensor = read_sensor(decoder), .sensor_from_rig = std::nullopt};
      if (i == 0) {
        rig_sensor.sensor_from_rig = Pose{};
      } else if (decoder.template read_number<std::uint8_t>("the has-pose flag") != 0) {
        rig_sensor.sensor_from_rig = read_pose(decoder);
      }
      rig.mounts.push_back(rig_sensor);
    }
  }

  void read_frame(Decoder& decoder) {
    Frame frame{.id = read_uint32(decoder, "the frame id"),
                .rig_id = read_uint32(decoder, "the rig id"),
                .rig_from_world = read_pose(decoder),
                .captures = {}};
    if (!frame_ids_.insert(frame.id).second) decoder.throw_error(fmt::format("frame {} is listed twice", frame.id));
    if (!rig_index_by_id_.contains(frame.rig_id))
      decoder.throw_error(fmt::format("rig {} is not in {}", frame.rig_id, get_file_name("rigs")));
    const std::vector<RigSensor>& rig_sensors = model_.rigs[rig_index_by_id_[frame.rig_id]].mounts;
    const std::uint32_t capture_count = read_uint32(decoder, "the data count");
    for (std::uint32_t i = 0; i < capture_count; ++i) {
      const Capture capture{.sensor = read_sensor(decoder),
                            .data_id = decoder.template read_number<std::uint64_t>("the data id")};
      frame.captures.push_back(capture);
      if (capture.sensor.type != SensorType::camera) continue;
      const auto rig_sensor = std::ranges::find(rig_sensors, capture.sensor, &RigSensor::sensor);
      const std::optional<Pose> camera_from_rig =
          rig_sensor == rig_sensors.end() ? std::nullopt : rig_sensor->sensor_from_rig;
      if (!camera_from_rig)
        decoder.throw_error(fmt::format("rig {} has no pose for camera {}", frame.rig_id, capture.sensor.id));
      get_image(decoder, capture.data_id).camera_from_world = *camera_from_rig * frame.rig_from_world;
    }
    model_.frames.push_back(std::move(frame));
  }

  const Threads& threads_;
  Path directory_;
  Model model_;
  std::unordered_map<std::uint64_t, std::size_t> image_index_by_id_;
  std::unordered_map<std::uint32_t, std::size_t> rig_index_by_id_;
  std::unordered_set<std::uint32_t> frame_ids_;
  std::unordered_set<std::uint64_t> point_ids_;
};

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::optional<ModelEncoding> find_colmap_model(const Path& directory) {
  const auto count_files = [&](ModelEncoding encoding) {
    const std::array stems = {"cameras", "images", "points3D"};
    return std::ranges::count_if(stems, [&](auto stem) { return exists(colmap_file(directory, stem, encoding)); });
  };
  if (count_files(ModelEncoding::text) > count_files(ModelEncoding::binary)) return ModelEncoding::text;
  return count_files(ModelEncoding::binary) > 0 ? std::optional(ModelEncoding::binary) : std::nullopt;
}

Path find_colmap_project(const Path& directory) { return io::detect_colmap_project(directory).model_directory; }

Model read_colmap_model(const Threads& threads, const Path& directory) {
  const auto encoding = find_colmap_model(directory);
  if (!encoding)
    io::throw_file_error(directory, "no COLMAP model here (cameras, images and points3D, as .bin or .txt)");
  Model model = encoding == ModelEncoding::text
                    ? io::ColmapModelReader<io::ColmapTextDecoder>(threads, directory).read_model()
                    : io::ColmapModelReader<io::ColmapBinaryDecoder>(threads, directory).read_model();
  model.coordinate_system = io::read_coordinate_system_file(directory, model);
  return model;
}

}  // namespace rayknit
