#include <fmt/format.h>

#include "rayknit/io/colmap_model.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/append.h"
#include "rayknit/io/file/image_name.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/io/file/text_writer.h"

namespace rayknit::io {
namespace {

/// Appends the fields of a record to a string, in either encoding.
class ColmapRecordEncoder {
 public:
  ColmapRecordEncoder(ModelEncoding encoding, std::string& bytes)
      : is_text_(encoding == ModelEncoding::text), bytes_(bytes) {}

  template <Scalar T>
  ColmapRecordEncoder& operator<<(T value) {
    if (is_text_) return append_token(value);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }

  ColmapRecordEncoder& operator<<(Vec3d v) { return *this << v.x << v.y << v.z; }

  ColmapRecordEncoder& operator<<(const Pose& pose) {
    return *this << pose.rotation.w << pose.rotation.axis << pose.translation;
  }

  ColmapRecordEncoder& operator<<(CameraModel model) {
    return is_text_ ? append_token(get_camera_model_name(model)) : *this << static_cast<int>(model);
  }

  ColmapRecordEncoder& operator<<(Sensor sensor) {
    const int type = static_cast<int>(sensor.type);
    return (is_text_ ? append_token(sensor_type_names.at(type + 1)) : *this << type) << sensor.id;
  }

  void append_image_name(const std::string& name) {
    if (is_text_) bytes_ += ' ';
    bytes_ += name;
    bytes_ += is_text_ ? '\n' : '\0';
  }

  void append_point_id(std::uint64_t id) {
    if (is_text_ && id == no_point) {
      append_token(-1);
    } else {
      *this << id;
    }
  }

  void append_list(const auto& items, auto append_item) {
    if (!is_text_) *this << std::uint64_t{items.size()};
    for (const auto& item : items) append_item(item);
  }

 private:
  ColmapRecordEncoder& append_token(const auto& value) {
    if (!bytes_.empty() && bytes_.back() != '\n') bytes_ += ' ';
    append_formatted(bytes_, FMT_COMPILE("{}"), value);
    return *this;
  }

  bool is_text_;
  std::string& bytes_;
};

using ColmapCameraEntry = std::pair<std::uint32_t, Camera>;

void encode_colmap_record(ColmapRecordEncoder& encoder, const ColmapCameraEntry& entry) {
  const auto& [id, camera] = entry;
  encoder << id << camera.model << static_cast<std::uint64_t>(camera.width)
          << static_cast<std::uint64_t>(camera.height);
  for (const double parameter : camera.parameters) encoder << parameter;
}

void encode_colmap_record(ColmapRecordEncoder& encoder, const PosedImage& image) {
  encoder << image.id << image.camera_from_world << image.camera_id;
  encoder.append_image_name(image.name);
  encoder.append_list(image.keypoints, [&](const Keypoint& keypoint) {
    encoder << keypoint.pixel.x << keypoint.pixel.y;
    encoder.append_point_id(keypoint.point_id);
  });
}

void encode_colmap_record(ColmapRecordEncoder& encoder, const SparsePoint& point) {
  encoder << point.id << point.position << point.colour[0] << point.colour[1] << point.colour[2] << point.error_px;
  encoder.append_list(point.track,
                      [&](Observation observation) { encoder << observation.image_id << observation.keypoint; });
}

void encode_colmap_record(ColmapRecordEncoder& encoder, const Rig& rig) {
  encoder << rig.id << static_cast<std::uint32_t>(rig.mounts.size());
  for (const RigSensor& rig_sensor : rig.mounts) {
    encoder << rig_sensor.sensor;
    if (&rig_sensor == &rig.mounts.front()) continue;
    encoder << static_cast<std::uint8_t>(rig_sensor.sensor_from_rig.has_value());
    if (rig_sensor.sensor_from_rig) encoder << *rig_sensor.sensor_from_rig;
  }
}

void encode_colmap_record(ColmapRecordEncoder& encoder, const Frame& frame) {
  encoder << frame.id << frame.rig_id << frame.rig_from_world << static_cast<std::uint32_t>(frame.captures.size());
  for (const Capture& capture : frame.captures) encoder << capture.sensor << capture.data_id;
}

/// `column_names` becomes the comment in the first line of a text file.
template <class Record>
void write_colmap_records(const Threads& threads, const OutputFile& file, ModelEncoding encoding,
                          std::string_view column_names, const std::vector<Record>& records) {
  const bool is_text = encoding == ModelEncoding::text;
  const std::uint64_t record_count = records.size();
  TextWriter writer(threads, file);
  writer.write(is_text ? fmt::format("# {}\n", column_names)
                       : std::string(reinterpret_cast<const char*>(&record_count), sizeof record_count));
  const auto append_record = [&](std::string& bytes, std::size_t i) {
    ColmapRecordEncoder encoder(encoding, bytes);
    encode_colmap_record(encoder, records[i]);
    if (is_text) bytes += '\n';
  };
  // An image has thousands of keypoints, so it is a chunk by itself.
  writer.write_records(record_count, append_record,
                       std::same_as<Record, PosedImage> ? 1 : TextWriter::default_chunk_size);
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

void write_colmap_model(const Threads& threads, const Path& directory, const Model& model, ModelEncoding encoding) {
  const auto check_name = encoding == ModelEncoding::text ? io::check_text_image_name : io::check_binary_image_name;
  for (const PosedImage& image : model.images) check_name(image.name);
  io::OutputFileGroup files;
  const auto write_records = [&](std::string_view stem, std::string_view column_names, const auto& records) {
    io::write_colmap_records(threads, files.add_file(colmap_file(directory, stem, encoding)), encoding, column_names,
                             records);
  };
  write_records("cameras", "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]",
                std::vector<io::ColmapCameraEntry>(model.cameras.begin(), model.cameras.end()));
  write_records("images", "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then a line of (X Y POINT3D_ID)[]",
                model.images);
  write_records("points3D", "POINT3D_ID X Y Z R G B ERROR (IMAGE_ID POINT2D_IDX)[]", model.points);
  if (model.rigs.empty()) {
    for (const char* stem : {"rigs", "frames"}) files.add_removal(colmap_file(directory, stem, encoding));
  } else {
    write_records("rigs", "RIG_ID NUM_SENSORS TYPE ID (TYPE ID HAS_POSE [QW QX QY QZ TX TY TZ])[]", model.rigs);
    write_records("frames", "FRAME_ID RIG_ID QW QX QY QZ TX TY TZ NUM_DATA_IDS (TYPE ID DATA_ID)[]", model.frames);
  }
  const ModelEncoding other_encoding = encoding == ModelEncoding::text ? ModelEncoding::binary : ModelEncoding::text;
  for (const char* stem : {"cameras", "images", "points3D", "rigs", "frames"})
    files.add_removal(colmap_file(directory, stem, other_encoding));
  if (const Path path = directory / io::coordinate_system_file_name; model.coordinate_system.geodetic_origin) {
    const std::string text = io::format_coordinate_system_file(model);
    files.add_file(path).write_at(0, std::as_bytes(std::span(text)));
  } else {
    files.add_removal(path);
  }
  files.commit();
}

}  // namespace rayknit
