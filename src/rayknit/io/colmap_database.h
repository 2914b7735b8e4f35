#pragma once

// COLMAP's SQLite database. The layouts of COLMAP 3.8 to 4.2 are read and updated; a new file has that of 4.2.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rayknit/io/file/sqlite.h"
#include "rayknit/scene/view_graph.h"

namespace rayknit::io {

struct DatabaseCamera {
  Camera camera;
  /// False if the focal length is only a default.
  bool has_focal_prior = false;
};

struct DatabaseImage {
  std::uint32_t id = 0;
  std::string name;
  std::uint32_t camera_id = 0;
  /// The latitude and longitude in degrees, and the height in metres.
  std::optional<Vec3d> gps_position = {};
};

/// The ids of two images, with first < second.
struct ImageIdPair {
  std::uint32_t first = 0, second = 0;

  auto operator<=>(const ImageIdPair&) const = default;
};

/// A SIFT descriptor of norm 512.
using DatabaseDescriptor = std::array<std::uint8_t, descriptor_size>;

enum class MatchTable { putative, verified };

/// Every function throws InputError, naming the file and the row, if the contents are malformed. Only one thread at a
/// time may use an object.
class ColmapDatabase {
 public:
  /// Throws InputError if the file is not such a database. With SqliteMode::create, a missing or empty one is set up.
  ColmapDatabase(const Path& path, SqliteMode mode);

  [[nodiscard]] const Path& get_path() const { return connection_.get_path(); }
  [[nodiscard]] SqliteTransaction begin_transaction() { return SqliteTransaction(connection_); }

  [[nodiscard]] std::map<std::uint32_t, DatabaseCamera> read_cameras() const;
  /// The images are in order of their ids.
  [[nodiscard]] std::vector<DatabaseImage> read_images() const;
  /// Returns whether a rig has more than one sensor.
  [[nodiscard]] bool has_multi_sensor_rigs() const;
  /// Returns the number of keypoints of each image that has been through feature extraction.
  [[nodiscard]] std::map<std::uint32_t, std::size_t> count_keypoints() const;
  /// Keypoints that are stored without a shape have the default scale and orientation. The colors are zero.
  [[nodiscard]] std::vector<FeatureKeypoint> read_keypoints(std::uint32_t image_id) const;
  /// Throws InputError if the descriptors are not SIFT's.
  [[nodiscard]] std::vector<DatabaseDescriptor> read_descriptors(std::uint32_t image_id) const;
  /// Returns the pairs that have matches, in ascending order. Degenerate and watermark pairs do not count as verified.
  [[nodiscard]] std::vector<ImageIdPair> list_pairs(MatchTable table) const;
  /// Empty if the pair has no row. The indices are not checked against the keypoints.
  [[nodiscard]] std::optional<std::vector<FeatureMatch>> read_matches(MatchTable table, ImageIdPair pair) const;

  /// These return the new id. Each image gets a frame of its own, in a rig of its camera alone. `image.id` is not read.
  std::uint32_t add_camera(const DatabaseCamera& camera);
  std::uint32_t add_image(const DatabaseImage& image);
  void write_features(std::uint32_t image_id, std::span<const FeatureKeypoint> keypoints,
                      std::span<const DatabaseDescriptor> descriptors);
  /// These two keep an existing row. `geometry.pair` is not read.
  void add_matches(ImageIdPair pair, std::span<const FeatureMatch> matches);
  void add_geometry(ImageIdPair pair, const TwoViewGeometry& geometry);

 private:
  SqliteConnection connection_;
};

/// A pair's row id is `pair_id_factor` times the first image id, plus the second. All ids are below it.
inline constexpr std::int64_t pair_id_factor = 2147483647;

inline std::int64_t to_pair_id(ImageIdPair pair) { return pair_id_factor * pair.first + pair.second; }

}  // namespace rayknit::io
