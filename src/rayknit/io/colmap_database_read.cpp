#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "rayknit/io/colmap_database.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

/// Reads the current row of a statement, and names it in errors.
class DatabaseRow {
 public:
  DatabaseRow(const SqliteConnection& connection, const SqliteStatement& statement, std::string description)
      : connection_(connection), statement_(statement), description_(std::move(description)) {}

  [[noreturn]] void fail(std::string_view cause) const {
    throw_file_error(connection_.get_path(), fmt::format("{}: {}", description_, cause));
  }

  [[nodiscard]] int read_integer(int column, std::string_view name, std::int64_t min_value = 0,
                                 std::int64_t max_value = pair_id_factor - 1) const {
    const std::int64_t value = statement_.get_integer(column);
    if (value < min_value || value > max_value)
      fail(fmt::format("{} is {}, and must be from {} to {}", name, value, min_value, max_value));
    return static_cast<int>(value);
  }

  template <class T>
  [[nodiscard]] std::vector<T> read_array(int column, std::size_t count) const {
    const SqliteStatement::Blob blob = statement_.get_blob(column);
    if (blob.size() != count * sizeof(T))
      fail(fmt::format("the data has {} bytes; expected {} values of {} bytes", blob.size(), count, sizeof(T)));
    std::vector<T> values(count);
    if (count > 0) std::memcpy(static_cast<void*>(values.data()), blob.data(), blob.size());
    return values;
  }

 private:
  const SqliteConnection& connection_;
  const SqliteStatement& statement_;
  std::string description_;
};

bool is_geodetic_position(Vec3d p) {
  return abs(p.x) <= 90 && abs(p.y) <= 180 && std::isfinite(p.z) && (p.x != 0 || p.y != 0);
}

/// Up to COLMAP 3.9, the images table has a position, which may also be Cartesian. It is taken as geodetic if all
/// images are within a tenth of a degree of each other.
std::map<std::int64_t, Vec3d> read_legacy_gps_positions(const SqliteConnection& connection) {
  std::map<std::int64_t, Vec3d> positions;
  SqliteStatement row(connection, "SELECT image_id, prior_tx, prior_ty, prior_tz FROM images");
  while (row.step()) {
    if (!row.get_real(1) || !row.get_real(2) || !row.get_real(3)) continue;
    const Vec3d position{*row.get_real(1), *row.get_real(2), *row.get_real(3)};
    const Vec3d offset = position - (positions.empty() ? position : positions.begin()->second);
    if (!is_geodetic_position(position) || max(abs(offset.x), abs(offset.y)) > 0.1) return {};
    positions[row.get_integer(0)] = position;
  }
  return positions;
}

std::map<std::int64_t, Vec3d> read_database_gps_positions(const SqliteConnection& connection) {
  std::map<std::int64_t, Vec3d> positions;
  if (connection.has_column("images", "prior_tx")) positions = read_legacy_gps_positions(connection);
  if (!connection.has_column("pose_priors", "position")) return positions;
  // Coordinate system 0 is WGS 84, and sensor type 0 is a camera.
  SqliteStatement row(
      connection,
      connection.has_column("pose_priors", "corr_data_id")
          ? "SELECT corr_data_id, position FROM pose_priors WHERE coordinate_system = 0 AND corr_sensor_type = 0"
          : "SELECT image_id, position FROM pose_priors WHERE coordinate_system = 0");
  while (row.step()) {
    const DatabaseRow prior(connection, row, fmt::format("the pose prior of image {}", row.get_integer(0)));
    const Vec3d position = prior.read_array<Vec3d>(1, 1)[0];
    if (is_geodetic_position(position)) positions[row.get_integer(0)] = position;
  }
  return positions;
}

/// A row is x and y, followed by nothing, by the scale and the orientation, or by a 2 x 2 affine shape.
FeatureKeypoint parse_database_keypoint(std::span<const float> row) {
  if (row.size() == 2) return {row[0], row[1]};
  if (row.size() == 4) return {row[0], row[1], row[2], row[3]};
  const float scale = (sqrt(square(row[2]) + square(row[4])) + sqrt(square(row[3]) + square(row[5]))) / 2;
  return {row[0], row[1], scale, std::atan2(row[4], row[2])};
}

std::string_view get_match_table_name(MatchTable table) {
  return table == MatchTable::putative ? "matches" : "two_view_geometries";
}

}  // namespace

std::map<std::uint32_t, DatabaseCamera> ColmapDatabase::read_cameras() const {
  std::map<std::uint32_t, DatabaseCamera> cameras;
  SqliteStatement statement(connection_,
                            "SELECT camera_id, model, width, height, params, prior_focal_length FROM cameras");
  while (statement.step()) {
    const DatabaseRow row(connection_, statement, fmt::format("camera {}", statement.get_integer(0)));
    const auto model = static_cast<CameraModel>(row.read_integer(1, "model", 0, camera_model_count - 1));
    const Camera camera{model, row.read_integer(2, "width", 1), row.read_integer(3, "height", 1),
                        row.read_array<double>(4, get_parameter_count(model))};
    if (!std::ranges::all_of(camera.parameters, [](double value) { return std::isfinite(value); }) ||
        !(camera.paraxial().fx > 0 && camera.paraxial().fy > 0))
      row.fail("its parameters must be finite, and its focal length positive");
    cameras[row.read_integer(0, "camera_id")] = {camera, statement.get_integer(5) != 0};
  }
  return cameras;
}

std::vector<DatabaseImage> ColmapDatabase::read_images() const {
  const std::map<std::int64_t, Vec3d> positions = read_database_gps_positions(connection_);
  std::vector<DatabaseImage> images;
  SqliteStatement statement(connection_,
                            "SELECT image_id, name, camera_id, camera_id IN (SELECT camera_id FROM cameras) "
                            "FROM images ORDER BY image_id");
  while (statement.step()) {
    const DatabaseRow row(connection_, statement, fmt::format("image {}", statement.get_integer(0)));
    DatabaseImage& image = images.emplace_back(row.read_integer(0, "image_id"), std::string(statement.get_text(1)),
                                               row.read_integer(2, "camera_id"));
    if (statement.get_integer(3) == 0) row.fail(fmt::format("its camera {} does not exist", image.camera_id));
    if (const auto entry = positions.find(image.id); entry != positions.end()) image.gps_position = entry->second;
  }
  return images;
}

bool ColmapDatabase::has_multi_sensor_rigs() const {
  return connection_.has_column("rig_sensors", "rig_id") &&
         SqliteStatement(connection_, "SELECT 1 FROM rig_sensors").step();
}

std::map<std::uint32_t, std::size_t> ColmapDatabase::count_keypoints() const {
  std::map<std::uint32_t, std::size_t> counts;
  SqliteStatement statement(connection_, "SELECT image_id, rows FROM keypoints");
  while (statement.step()) {
    const DatabaseRow row(connection_, statement, fmt::format("the keypoints of image {}", statement.get_integer(0)));
    counts[row.read_integer(0, "image_id")] = row.read_integer(1, "rows");
  }
  return counts;
}

std::vector<FeatureKeypoint> ColmapDatabase::read_keypoints(std::uint32_t image_id) const {
  SqliteStatement statement(connection_, "SELECT rows, cols, data FROM keypoints WHERE image_id = ? AND rows != 0",
                            image_id);
  if (!statement.step()) return {};
  const DatabaseRow row(connection_, statement, fmt::format("the keypoints of image {}", image_id));
  const std::size_t row_count = row.read_integer(0, "rows"), column_count = row.read_integer(1, "cols", 2, 6);
  if (column_count % 2 != 0) row.fail(fmt::format("cols is {}, and must be 2, 4 or 6", column_count));
  const std::vector<float> values = row.read_array<float>(2, row_count * column_count);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) row.fail("a value is not finite");
  std::vector<FeatureKeypoint> keypoints(row_count);
  for (std::size_t i = 0; i < row_count; ++i)
    keypoints[i] = parse_database_keypoint(std::span(values).subspan(i * column_count, column_count));
  return keypoints;
}

std::vector<DatabaseDescriptor> ColmapDatabase::read_descriptors(std::uint32_t image_id) const {
  SqliteStatement statement(connection_,
                            fmt::format("SELECT rows, cols, data, {} FROM descriptors WHERE image_id = ? AND rows != 0",
                                        connection_.has_column("descriptors", "type") ? "type" : "0"),
                            image_id);
  if (!statement.step()) return {};
  const DatabaseRow row(connection_, statement, fmt::format("the descriptors of image {}", image_id));
  // Type 0 is SIFT, and -1 is undefined.
  if (statement.get_integer(3) > 0 || statement.get_integer(1) != descriptor_size)
    row.fail(fmt::format("type is {} and cols is {}; rayknit matches only SIFT descriptors, of type 0 with {} columns",
                         statement.get_integer(3), statement.get_integer(1), descriptor_size));
  return row.read_array<DatabaseDescriptor>(2, row.read_integer(0, "rows"));
}

std::vector<ImageIdPair> ColmapDatabase::list_pairs(MatchTable table) const {
  std::vector<ImageIdPair> pairs;
  SqliteStatement statement(connection_, fmt::format("SELECT pair_id FROM {} WHERE rows != 0 {} ORDER BY pair_id",
                                                     get_match_table_name(table),
                                                     table == MatchTable::verified ? "AND config NOT IN (1, 7)" : ""));
  while (statement.step()) {
    const std::int64_t id = statement.get_integer(0), first = id / pair_id_factor, second = id % pair_id_factor;
    if (id < 0 || first >= second)
      throw_file_error(get_path(), fmt::format("{}: pair_id {} does not encode two ascending image ids",
                                               get_match_table_name(table), id));
    pairs.push_back({static_cast<std::uint32_t>(first), static_cast<std::uint32_t>(second)});
  }
  return pairs;
}

std::optional<std::vector<FeatureMatch>> ColmapDatabase::read_matches(MatchTable table, ImageIdPair pair) const {
  SqliteStatement statement(connection_,
                            fmt::format("SELECT rows, data FROM {} WHERE pair_id = ?", get_match_table_name(table)),
                            to_pair_id(pair));
  if (!statement.step()) return std::nullopt;
  const DatabaseRow row(connection_, statement,
                        fmt::format("the matches of images {} and {}", pair.first, pair.second));
  return row.read_array<FeatureMatch>(1, row.read_integer(0, "rows"));
}

}  // namespace rayknit::io
