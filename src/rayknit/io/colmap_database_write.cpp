#include <cmath>
#include <limits>
#include <utility>

#include "rayknit/io/colmap_database.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

constexpr const char* colmap_database_schema = R"(
PRAGMA user_version = 4020100;
CREATE TABLE rigs (rig_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, ref_sensor_id INTEGER NOT NULL,
  ref_sensor_type INTEGER NOT NULL);
CREATE UNIQUE INDEX rig_ref_sensor_assignment ON rigs(ref_sensor_id, ref_sensor_type);
CREATE TABLE rig_sensors (rig_id INTEGER NOT NULL REFERENCES rigs(rig_id) ON DELETE CASCADE,
  sensor_id INTEGER NOT NULL, sensor_type INTEGER NOT NULL, sensor_from_rig BLOB);
CREATE UNIQUE INDEX rig_sensor_assignment ON rig_sensors(sensor_id, sensor_type);
CREATE TABLE cameras (camera_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, model INTEGER NOT NULL,
  width INTEGER NOT NULL, height INTEGER NOT NULL, params BLOB, prior_focal_length INTEGER NOT NULL);
CREATE TABLE frames (frame_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL,
  rig_id INTEGER NOT NULL REFERENCES rigs(rig_id) ON DELETE CASCADE);
CREATE TABLE frame_data (frame_id INTEGER NOT NULL REFERENCES frames(frame_id) ON DELETE CASCADE,
  data_id INTEGER NOT NULL, sensor_id INTEGER NOT NULL, sensor_type INTEGER NOT NULL);
CREATE UNIQUE INDEX frame_sensor_assignment ON frame_data(data_id, sensor_type);
CREATE TABLE images (image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL CHECK(image_id BETWEEN 0 AND 2147483646),
  name TEXT NOT NULL UNIQUE, camera_id INTEGER NOT NULL REFERENCES cameras(camera_id));
CREATE UNIQUE INDEX index_name ON images(name);
CREATE TABLE pose_priors (pose_prior_id INTEGER PRIMARY KEY NOT NULL, corr_data_id INTEGER NOT NULL,
  corr_sensor_id INTEGER NOT NULL, corr_sensor_type INTEGER NOT NULL, position BLOB, position_covariance BLOB,
  gravity BLOB, coordinate_system INTEGER NOT NULL);
CREATE UNIQUE INDEX pose_prior_data_assignment ON pose_priors(corr_data_id, corr_sensor_id, corr_sensor_type);
CREATE TABLE keypoints (image_id INTEGER PRIMARY KEY NOT NULL REFERENCES images(image_id) ON DELETE CASCADE,
  rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE descriptors (image_id INTEGER PRIMARY KEY NOT NULL REFERENCES images(image_id) ON DELETE CASCADE,
  type INTEGER NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE matches (pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE two_view_geometries (pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL,
  data BLOB, config INTEGER NOT NULL, F BLOB, E BLOB, H BLOB, qvec BLOB, tvec BLOB, camera1 BLOB, camera2 BLOB);
)";

SqliteStatement::Blob to_blob(const auto& values) { return std::as_bytes(std::span(values)); }

void run_statement(const SqliteConnection& connection, std::string_view sql, const auto&... parameters) {
  SqliteStatement(connection, sql, parameters...).step();
}

/// Returns no entries if there is no matrix.
std::vector<double> to_row_major_entries(const std::optional<Mat3d>& m) {
  if (!m) return {};
  return {m->x.x, m->y.x, m->z.x, m->x.y, m->y.y, m->z.y, m->x.z, m->y.z, m->z.z};
}

/// A database without a table of pose priors gets none.
void write_gps_prior(const SqliteConnection& connection, std::int64_t image_id, const DatabaseImage& image) {
  const std::array position = {image.gps_position->x, image.gps_position->y, image.gps_position->z};
  // NaN marks the covariance and the gravity as unknown.
  const std::vector unknown(9, std::numeric_limits<double>::quiet_NaN());
  if (connection.has_column("pose_priors", "corr_data_id")) {
    run_statement(connection,
                  "INSERT INTO pose_priors (corr_data_id, corr_sensor_id, corr_sensor_type, position, "
                  "position_covariance, gravity, coordinate_system) VALUES (?, ?, 0, ?, ?, ?, 0)",
                  image_id, image.camera_id, to_blob(position), to_blob(unknown), to_blob(std::span(unknown).first(3)));
  } else if (connection.has_column("pose_priors", "image_id")) {
    run_statement(connection, "INSERT INTO pose_priors (image_id, position, coordinate_system) VALUES (?, ?, 0)",
                  image_id, to_blob(position));
  }
}

}  // namespace

ColmapDatabase::ColmapDatabase(const Path& path, SqliteMode mode) : connection_(path, mode) {
  if (mode == SqliteMode::create && !SqliteStatement(connection_, "SELECT 1 FROM sqlite_master").step()) {
    SqliteTransaction transaction(connection_);
    connection_.execute(colmap_database_schema);
    transaction.commit();
  }
  if (!connection_.has_column("cameras", "prior_focal_length") || !connection_.has_column("keypoints", "image_id"))
    throw_file_error(path, "it has no cameras or keypoints table; expected the database that feature_extractor writes");
}

std::uint32_t ColmapDatabase::add_camera(const DatabaseCamera& camera) {
  const auto& [model, width, height, parameters] = camera.camera;
  run_statement(connection_,
                "INSERT INTO cameras (model, width, height, params, prior_focal_length) VALUES (?, ?, ?, ?, ?)",
                std::to_underlying(model), width, height, to_blob(parameters), camera.has_focal_prior ? 1 : 0);
  return static_cast<std::uint32_t>(connection_.get_last_row_id());
}

std::uint32_t ColmapDatabase::add_image(const DatabaseImage& image) {
  run_statement(connection_, "INSERT INTO images (name, camera_id) VALUES (?, ?)", image.name, image.camera_id);
  const std::int64_t id = connection_.get_last_row_id();
  if (connection_.has_column("frames", "rig_id")) {
    run_statement(connection_,
                  "INSERT INTO rigs (ref_sensor_id, ref_sensor_type) SELECT ?1, 0 WHERE NOT EXISTS "
                  "(SELECT 1 FROM rigs WHERE ref_sensor_id = ?1 AND ref_sensor_type = 0)",
                  image.camera_id);
    run_statement(connection_,
                  "INSERT INTO frames (rig_id) SELECT rig_id FROM rigs WHERE ref_sensor_id = ? AND ref_sensor_type = 0",
                  image.camera_id);
    run_statement(connection_, "INSERT INTO frame_data (frame_id, data_id, sensor_id, sensor_type) VALUES (?, ?, ?, 0)",
                  connection_.get_last_row_id(), id, image.camera_id);
  }
  if (image.gps_position) write_gps_prior(connection_, id, image);
  return static_cast<std::uint32_t>(id);
}

void ColmapDatabase::write_features(std::uint32_t image_id, std::span<const FeatureKeypoint> keypoints,
                                    std::span<const DatabaseDescriptor> descriptors) {
  std::vector<std::array<float, 6>> rows;
  rows.reserve(keypoints.size());
  for (const FeatureKeypoint& keypoint : keypoints) {
    const float cosine = keypoint.scale * std::cos(keypoint.orientation);
    const float sine = keypoint.scale * std::sin(keypoint.orientation);
    rows.push_back({keypoint.x, keypoint.y, cosine, -sine, sine, cosine});
  }
  run_statement(connection_, "REPLACE INTO keypoints (image_id, rows, cols, data) VALUES (?, ?, 6, ?)", image_id,
                std::ssize(rows), to_blob(rows));
  run_statement(connection_,
                connection_.has_column("descriptors", "type")
                    ? "REPLACE INTO descriptors (image_id, type, rows, cols, data) VALUES (?, 0, ?, ?, ?)"
                    : "REPLACE INTO descriptors (image_id, rows, cols, data) VALUES (?, ?, ?, ?)",
                image_id, std::ssize(descriptors), descriptor_size, to_blob(descriptors));
}

void ColmapDatabase::add_matches(ImageIdPair pair, std::span<const FeatureMatch> matches) {
  run_statement(connection_, "INSERT OR IGNORE INTO matches (pair_id, rows, cols, data) VALUES (?, ?, 2, ?)",
                to_pair_id(pair), std::ssize(matches), to_blob(matches));
}

void ColmapDatabase::add_geometry(ImageIdPair pair, const TwoViewGeometry& geometry) {
  run_statement(connection_,
                "INSERT OR IGNORE INTO two_view_geometries (pair_id, rows, cols, data, config, F, E, H) "
                "VALUES (?, ?, 2, ?, ?, ?, ?, ?)",
                to_pair_id(pair), std::ssize(geometry.inliers), to_blob(geometry.inliers),
                std::to_underlying(geometry.configuration), to_blob(to_row_major_entries(geometry.fundamental)),
                to_blob(to_row_major_entries(geometry.essential)), to_blob(to_row_major_entries(geometry.homography)));
}

}  // namespace rayknit::io
