#pragma once

#include "rayknit/pipeline/export/export_formats.h"

namespace rayknit::pipeline {

/// Returns ContextOptions::is_brief for convert(): only the raster maps use the device.
inline bool is_brief_conversion(const Path& output, const ConvertOptions& options) {
  const std::optional<ExportFormat> format = options.to ? options.to : find_export_format(output);
  return !format || !is_raster_map_format(*format);
}

}  // namespace rayknit::pipeline
