#include "rayknit/io/model_state.h"

#include <fmt/format.h>

#include <cstring>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_hash.h"

namespace rayknit::io {
namespace {

/// Increment this whenever a transfer_members() overload changes.
constexpr std::uint32_t state_version = 1;

template <class T, class... Candidates>
concept OneOf = (std::same_as<T, Candidates> || ...);

/// Types without padding, which are copied as bytes. Padding would make the states of equal models differ.
template <class T>
concept PackedValue =
    std::is_arithmetic_v<T> || std::is_enum_v<T> ||
    OneOf<T, Vec3d, Mat3d, Pose, Rgb, BundleObservation, Keypoint, Observation, Sensor, std::array<std::size_t, 2>>;

/// Appends values to a state, or reads them from one. Each type's transfer function serves both directions.
class StateArchive {
 public:
  explicit StateArchive(std::string* output) : output_(output) {}
  explicit StateArchive(std::string_view input) : input_(input) {}

  void transfer_all(auto&... values) { (transfer_value(values), ...); }

 private:
  [[nodiscard]] bool is_reading() const { return output_ == nullptr; }

  void require_input(std::size_t byte_count) const {
    if (byte_count <= input_.size()) return;
    throw InputError(fmt::format("the serialized model is truncated: {} more bytes are needed, and {} remain",
                                 byte_count, input_.size()));
  }

  void transfer_bytes(void* data, std::size_t byte_count) {
    if (byte_count == 0) return;
    if (is_reading()) {
      require_input(byte_count);
      std::memcpy(data, input_.data(), byte_count);
      input_.remove_prefix(byte_count);
    } else {
      output_->append(static_cast<const char*>(data), byte_count);
    }
  }

  std::size_t transfer_size(std::size_t size) {
    transfer_value(size);
    // Each element takes at least one byte, so a damaged size is detected before it is allocated.
    if (is_reading()) require_input(size);
    return size;
  }

  template <class T>
  void transfer_value(T& value) {
    if constexpr (PackedValue<T>) {
      transfer_bytes(&value, sizeof value);
    } else if constexpr (requires { value.resize(0); }) {
      transfer_sequence(value);
    } else {
      transfer_members(*this, value);
    }
  }

  template <class T>
  void transfer_value(std::optional<T>& value) {
    bool has_value = value.has_value();
    transfer_value(has_value);
    if (!has_value) return;
    if (is_reading()) value = T{};
    transfer_value(*value);
  }

  template <class Key, class Value>
  void transfer_value(std::map<Key, Value>& map) {
    std::vector<std::pair<Key, Value>> entries(map.begin(), map.end());
    entries.resize(transfer_size(entries.size()));
    for (auto& [key, value] : entries) transfer_all(key, value);
    if (is_reading()) map = {entries.begin(), entries.end()};
  }

  template <class Sequence>
  void transfer_sequence(Sequence& sequence) {
    using Element = Sequence::value_type;
    const std::size_t size = transfer_size(sequence.size());
    if (is_reading()) sequence.resize(size);
    if constexpr (PackedValue<Element>) {
      transfer_bytes(sequence.data(), size * sizeof(Element));
    } else {
      for (Element& element : sequence) transfer_value(element);
    }
  }

  std::string* output_ = nullptr;
  std::string_view input_;
};

// A structured binding makes a new member of its struct a compile error here. Derived structs cannot have one.

void transfer_members(StateArchive& archive, Camera& camera) {
  auto& [model, width, height, parameters] = camera;
  archive.transfer_all(model, width, height, parameters);
}

void transfer_members(StateArchive& archive, BundleCamera& camera) {
  archive.transfer_all(static_cast<Camera&>(camera), camera.distorts_measurements, camera.constant);
}

void transfer_members(StateArchive& archive, BundlePose& bundle_pose) {
  auto& [pose, is_constant] = bundle_pose;
  archive.transfer_all(pose, is_constant);
}

void transfer_members(StateArchive& archive, PositionPrior& prior) {
  auto& [position, covariance] = prior;
  archive.transfer_all(position, covariance);
}

void transfer_members(StateArchive& archive, BundleImage& image) {
  auto& [camera, frame, mount, prior] = image;
  archive.transfer_all(camera, frame, mount, prior);
}

void transfer_members(StateArchive& archive, Bundle& bundle) {
  auto& [cameras, frames, mounts, points] = static_cast<BundleState&>(bundle);
  archive.transfer_all(cameras, frames, mounts, points, bundle.images, bundle.observations, bundle.constant_points,
                       bundle.sees_behind);
}

void transfer_members(StateArchive& archive, PosedImage& image) {
  auto& [id, camera_id, name, camera_from_world, keypoints] = image;
  archive.transfer_all(id, camera_id, name, camera_from_world, keypoints);
}

void transfer_members(StateArchive& archive, SparsePoint& point) {
  auto& [id, position, color, error_px, track] = point;
  archive.transfer_all(id, position, color, error_px, track);
}

void transfer_members(StateArchive& archive, RigSensor& rig_sensor) {
  auto& [sensor, sensor_from_rig] = rig_sensor;
  archive.transfer_all(sensor, sensor_from_rig);
}

void transfer_members(StateArchive& archive, Rig& rig) {
  auto& [id, sensors] = rig;
  archive.transfer_all(id, sensors);
}

void transfer_members(StateArchive& archive, Capture& capture) {
  auto& [sensor, data_id] = capture;
  archive.transfer_all(sensor, data_id);
}

void transfer_members(StateArchive& archive, Frame& frame) {
  auto& [id, rig_id, rig_from_world, captures] = frame;
  archive.transfer_all(id, rig_id, rig_from_world, captures);
}

void transfer_members(StateArchive& archive, CoordinateSystem& coordinate_system) {
  auto& [geodetic_origin] = coordinate_system;
  archive.transfer_all(geodetic_origin);
}

void transfer_members(StateArchive& archive, Model& model) {
  auto& [cameras, images, points, rigs, frames, coordinate_system] = model;
  archive.transfer_all(cameras, images, points, rigs, frames, coordinate_system);
}

void transfer_members(StateArchive& archive, NvmLayout& layout) {
  auto& [header, later_models, tail] = layout;
  archive.transfer_all(header, later_models, tail);
}

void transfer_members(StateArchive& archive, BundleFile& file) {
  auto& [format, bundle, names, colors, keypoints, errors_px, nvm, model, warnings] = file;
  archive.transfer_all(format, bundle, names, colors, keypoints, errors_px, nvm, model, warnings);
}

std::uint64_t compute_state_checksum(std::string_view members) { return hash_bytes(std::as_bytes(std::span(members))); }

/// The version and the checksum precede the members.
constexpr std::size_t state_header_bytes = sizeof state_version + sizeof(std::uint64_t);

template <class T>
std::string write_state(const T& value) {
  std::string state;
  std::uint32_t version = state_version;
  std::uint64_t checksum = 0;
  // The cast is safe because writing modifies no value.
  StateArchive(&state).transfer_all(version, checksum, const_cast<T&>(value));
  checksum = compute_state_checksum(std::string_view(state).substr(state_header_bytes));
  std::memcpy(&state[sizeof version], &checksum, sizeof checksum);
  return state;
}

void read_state(std::string_view state, auto& value) {
  StateArchive archive(state);
  std::uint32_t version = 0;
  archive.transfer_all(version);
  if (version != state_version) {
    throw InputError(
        fmt::format("the serialized model has format version {}, and this release reads version {}; use "
                    "write_model() and read_model() between releases",
                    version, state_version));
  }
  std::uint64_t checksum = 0;
  archive.transfer_all(checksum);
  // The members are not validated, so a damaged index, enumerator or parameter count must not get past this.
  if (checksum != compute_state_checksum(state.substr(state_header_bytes)))
    throw InputError("the serialized model is truncated or corrupt: its checksum does not match");
  archive.transfer_all(value);
}

}  // namespace

std::string serialize_state(const Camera& camera) { return write_state(camera); }
std::string serialize_state(const Model& model) { return write_state(model); }
std::string serialize_state(const BundleFile& file) { return write_state(file); }
void deserialize_state(std::string_view state, Camera& camera) { read_state(state, camera); }
void deserialize_state(std::string_view state, Model& model) { read_state(state, model); }
void deserialize_state(std::string_view state, BundleFile& file) { read_state(state, file); }

}  // namespace rayknit::io
