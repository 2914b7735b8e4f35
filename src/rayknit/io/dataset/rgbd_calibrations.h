#pragma once

// Finds the calibration files of RGB-D recordings, and has the calibrations that datasets publish.

#include "rayknit/io/dataset/rgbd_layouts.h"

namespace rayknit::io {

/// Returns a calibration for 640 x 480 pixels whose centers are at integers.
Calibration make_vga_calibration(double fx, double fy, double cx, double cy);

/// Returns whether `depth_camera` has the focal length of the dataset's published calibration.
bool is_published_sensor(const RgbdListing& listing, const Pinhole& depth_camera);

/// Returns the file in `directory` that has one of the conventional names of a calibration, or an empty path.
Path find_calibration_file(const DatasetDirectory& directory);

/// Returns the published calibration of a TUM sensor, if a list header or the directory name identifies the sensor.
std::optional<Calibration> find_freiburg_calibration(const DatasetDirectory& directory);

/// Some datasets store one calibration, named `shared_name`, in the parent directory of several recordings.
Path find_local_or_shared_calibration(const DatasetDirectory& directory, std::string_view shared_name);

/// Selects among the files whose names suggest a calibration, unless the listing already has one. A published
/// calibration must not take precedence over such a file, even if its name or format is unknown.
void add_calibration_files_by_name(const DatasetDirectory& directory, RgbdListing& listing);

/// Returns the JSON file that has Open3D's intrinsics, or an empty path.
Path find_open3d_calibration(const DatasetDirectory& directory);

}  // namespace rayknit::io
