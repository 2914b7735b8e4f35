#pragma once

// Decodes JPEG data on a device. io::extract_jpeg_scan() prepares it.

#include <span>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/image/jpeg_kernel_args.h"

namespace rayknit::jpeg {

/// The only scan of a sequential, Huffman-coded image of gray or YCbCr samples with 8 bits.
struct Scan {
  FrameLayout frame{};
  std::vector<ComponentTables> tables = {};
  int mcus_per_interval = 0;
  /// See ScanView.
  Array<std::uint32_t> data = {};
  std::vector<Subsequence> subsequences = {};
};

/// Fills a zeroed `table` from the number of codes of each length from 1 to 16, and their symbols (T.81, C.2). Returns
/// false if those are no valid code.
bool build_huffman_table(std::span<const std::uint8_t, max_code_bits> code_counts,
                         std::span<const std::uint8_t> symbols, bool is_dc, HuffmanTable& table);

/// Stores in `pixels`, which is device memory, exactly what libjpeg decodes, with the EXIF `orientation` applied.
/// Returns false, and leaves the pixels unspecified, if the data is irregular: libjpeg must then decode or reject it.
/// It temporarily allocates the scan's size and 3 bytes for each sample.
[[nodiscard]] bool decode_scan(const Context& context, const Scan& scan, int orientation, Rgba* pixels);

}  // namespace rayknit::jpeg
