#pragma once

// The ViewWriter::write_files function of each view format. docs/exports.md describes the files.

#include "rayknit/pipeline/export/view_export.h"

namespace rayknit::pipeline {

// These formats are inputs of trainers (trainer_writers.cpp).
void write_gaussian_splatting(const Context& context, ViewExport& view_export);
void write_nerfstudio(const Context& context, ViewExport& view_export);
void write_mvsnet(const Context& context, ViewExport& view_export);

// These formats have only the depth, normal and confidence maps (map_writers.cpp).
void write_npy_maps(const Context& context, ViewExport& view_export);
void write_pfm_maps(const Context& context, ViewExport& view_export);
void write_png_maps(const Context& context, ViewExport& view_export);

/// Calls write_view(i) in parallel for each view i that has a depth map.
void for_each_view_with_depth(const Context& context, const ViewExport& view_export,
                              const std::function<void(std::size_t)>& write_view);

/// Writes a 16-bit PNG in which 65535 represents `max_value`, and returns the quantization step. Only values that are
/// not positive become zero.
double write_quantized_png(const Path& path, const Image<float>& map, float max_value);

}  // namespace rayknit::pipeline
