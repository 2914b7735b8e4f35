#pragma once

// What the files that define make_parser_samples() share.

#include <fmt/format.h>

#include "rayknit/core/threads.h"
#include "rayknit/io/calibration.h"
#include "rayknit/io/dataset/video_layouts.h"
#include "rayknit/io/ply_reader.h"
#include "rayknit/io/posed_photos.h"
#include "rayknit/io/recording.h"
#include "rayknit/io/timed_files.h"
#include "rayknit/io/trajectory.h"
#include "rayknit/scene/bundle.h"
#include "rayknit/scene/marked_point.h"
#include "rayknit/scene/source_rule.h"
#include "support/files.h"
#include "support/parsers.h"

namespace rayknit {

using SampleFiles = std::map<std::string, std::string>;

inline const Threads& get_single_thread_pool() {
  static const Threads threads(1);
  return threads;
}

/// Prints parsed values as space-separated text, so that tests can compare them.
class ValuePrinter {
 public:
  template <class... Values>
  static std::string print_values(const Values&... values) {
    ValuePrinter printer;
    printer.add_all(values...);
    return printer.text_;
  }

 private:
  void add_all(const auto&... values) { (add(values), ...); }

  template <class T>
  void add(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      text_ += fmt::format("{} ", value);
    } else if constexpr (std::is_enum_v<T>) {
      add(static_cast<int>(value));
    } else if constexpr (requires { value.has_value(); }) {
      value ? add(*value) : add(false);
    } else if constexpr (requires { value.first; }) {
      add_all(value.first, value.second);
    } else {
      for (const auto& item : value) add(item);
      text_ += '\n';
    }
  }
  template <class T>
  void add(const Vec3<T>& v) {
    add_all(v.x, v.y, v.z);
  }
  template <class T>
  void add(const Vec2<T>& v) {
    add_all(v.x, v.y);
  }
  template <class T>
  void add(const Image<T>& image) {
    add_all(image.width, image.height, std::span(image.values).first(min<std::size_t>(image.values.size(), 64)));
  }
  void add(const Path& path) { add(path.filename().string()); }
  void add(const Pose& pose) { add_all(pose.rotation.w, pose.rotation.axis, pose.translation); }
  void add(const Camera& camera) { add_all(camera.model, camera.width, camera.height, camera.parameters); }
  void add(const Keypoint& keypoint) { add_all(keypoint.pixel.x, keypoint.pixel.y, keypoint.point_id); }
  void add(const PosedImage& image) {
    add_all(image.id, image.camera_id, image.name, image.camera_from_world, image.keypoints);
  }
  void add(const Observation& observation) { add_all(observation.image_id, observation.keypoint); }
  void add(const SparsePoint& point) { add_all(point.id, point.position, point.colour, point.track); }
  void add(const Model& model) { add_all(model.cameras, model.images, model.points); }
  void add(const PlyVertex& vertex) { add_all(vertex.position, vertex.normal, vertex.colour); }
  void add(const Calibration& calibration) {
    add_all(calibration.camera.width, calibration.camera.height, calibration.lens(64, 48), calibration.units_per_metre);
  }
  void add(const TimedPose& pose) { add_all(pose.time, pose.world_from_camera); }
  void add(const TimedFile& file) { add_all(file.time, file.path); }
  void add(const RecordedFrame& frame) { add_all(frame.time, frame.depth, frame.colour); }
  void add(const io::VideoSequenceFrame& frame) { add_all(frame.time, frame.image, frame.second_image); }
  void add(const PosedPhoto& photo) { add_all(photo.image, photo.camera, photo.camera_from_world, photo.mask); }
  void add(const PositionPrior& prior) { add_all(prior.position); }
  void add(const PointMark& mark) { add_all(mark.image_name, mark.pixel); }
  void add(const MarkedPoint& point) { add_all(point.name, point.position, point.has_height, point.marks); }
  void add(const SourceRule& rule) { add_all(rule.is_reference, rule.most, rule.allowed); }

  std::string text_;
};

/// Calls write(path) with a temporary path, and returns the file's bytes.
std::string capture_written_bytes(auto write) {
  const TemporaryDirectory directory;
  write(directory / "file");
  return read_file(directory / "file");
}

class SampleCatalog {
 public:
  /// Subsequent samples belong to this parser.
  void set_parser_name(std::string parser_name) { parser_name_ = std::move(parser_name); }

  void add(const std::string& name, const std::string& bytes, auto read, SampleFiles files = {}) {
    files[name] = bytes;
    samples.push_back({parser_name_, name, std::move(files),
                       [read](const Path& path) { return ValuePrinter::print_values(read(path)); }});
  }

  std::vector<ParserSample> samples;

 private:
  std::string parser_name_;
};

auto bind_threads(auto read) {
  return [read](const Path& path) { return read(get_single_thread_pool(), path); };
}

/// Photo metadata, containers, and the recordings of phones.
void add_capture_samples(SampleCatalog& catalog);
/// Meshes, surveys, COLMAP's database, and the files of a workspace.
void add_project_samples(SampleCatalog& catalog);

}  // namespace rayknit
