#pragma once

// The arguments of the kernels that decode a sequential JPEG scan (ITU-T T.81).

#include <cstdint>

#include "rayknit/image/upright_layout.h"
#include "rayknit/scene/image.h"

namespace rayknit::jpeg {

inline constexpr int block_side = 8, coefficient_count = block_side * block_side, max_component_count = 3;
inline constexpr int max_code_bits = 16, short_code_bits = 10;
/// A table has at most 256 codes, and one that is longer than short_code_bits is a prefix of at most 32 words.
inline constexpr int max_long_word_count = 256 << (max_code_bits - short_code_bits - 1);
/// The number of bits that one thread decodes. This holds one or two minimum coded units (MCUs) of a camera's file.
inline constexpr int subsequence_bits = 1024;

/// Maps the next max_code_bits of a scan, called a word, to an entry. That is zero for an invalid code, and otherwise
/// made by pack_huffman_entry().
struct HuffmanTable {
  /// Indexed by the first short_code_bits of the word. The entry is zero from `first_long_word` on.
  std::uint16_t short_entries[1 << short_code_bits];
  /// Indexed by the word minus `first_long_word`. The last entry is zero.
  std::uint16_t long_entries[max_long_word_count + 1];
  int first_long_word;
};

/// A code of `code_bits` precedes a value of `value_bits`, and advances the zigzag index by `step`.
constexpr std::uint16_t pack_huffman_entry(int code_bits, int value_bits, int step) {
  return static_cast<std::uint16_t>((code_bits + value_bits) | value_bits << 5 | step << 9);
}

struct ComponentTables {
  HuffmanTable dc, ac;
  /// In row-major order.
  std::uint16_t quantizers[coefficient_count];
};

/// An MCU has `luma_columns` x `luma_rows` blocks of luma, and one of each other component.
struct FrameLayout {
  int width, height;
  int component_count;
  int luma_columns, luma_rows;
  int mcu_columns, mcu_rows;

  [[nodiscard]] constexpr int get_luma_blocks_per_mcu() const { return luma_columns * luma_rows; }
  [[nodiscard]] constexpr int get_blocks_per_mcu() const { return get_luma_blocks_per_mcu() + component_count - 1; }
  [[nodiscard]] constexpr int get_block_count() const { return mcu_columns * mcu_rows * get_blocks_per_mcu(); }
};

/// The bits from `begin`, at most subsequence_bits of them, within a restart interval that ends at `interval_end`.
struct Subsequence {
  int begin, interval_end;
};

/// The number of completed blocks, and each component's sum of DC differences modulo 2^16.
struct ScanTotals {
  int block_count;
  std::uint16_t dc_sums[max_component_count];
  bool is_invalid;
};

/// The quantized coefficients in zigzag order.
struct alignas(16) Block {
  std::int16_t coefficients[coefficient_count];
};

struct ScanView {
  FrameLayout frame;
  const ComponentTables* tables;
  /// The scan's bytes without stuffing and markers, followed by scan_padding_bytes.
  const std::uint32_t* data;
  const Subsequence* subsequences;
  int subsequence_count;
};

inline constexpr int scan_padding_bytes = 16;

/// The code of an MCU that repeats the previous one's uniform color, as in an overexposed sky. A run of them is
/// periodic, so a decoder in a wrong state may never synchronize.
struct UniformMcu {
  /// The first 64 bits of a run.
  std::uint64_t pattern;
  /// The length of the code, or zero if it is not to be searched for.
  int bit_count;
};

struct SynchronizationStatus {
  /// One more than the index of the last round in which an exit state changed.
  int changing_round_count;
  int has_uniform_run;
};

// In the next three kernels, an item is gpu_warp_size subsequences or blocks.

/// One round of self-synchronizing Huffman decoding (Klein and Wiseman 2003; Weissenberger and Schmidt 2021). Each
/// subsequence is decoded from the state in which the previous one ended in the previous round, initially zero. The
/// first of a restart interval starts in the true state, so all states are true once a round changes none.
/// While `uniform_mcu` is set, a subsequence that begins with a run of it keeps the state that this suggests.
struct SynchronizeScan {
  static constexpr const char* name = "synchronize a JPEG scan";
  static constexpr int grain_size = 8;
  ScanView scan;
  UniformMcu uniform_mcu;
  int round_index;
  const int* previous_exit_states;
  int* exit_states;
  /// The states from which the subsequences were last decoded, and the totals of each.
  int* entry_states;
  ScanTotals* totals;
  SynchronizationStatus* status;
};

struct DecodeCoefficients {
  static constexpr const char* name = "decode JPEG coefficients";
  static constexpr int grain_size = 8;
  ScanView scan;
  const int* entry_states;
  /// For each subsequence, the blocks of the scan and the DC sums of its restart interval that precede it.
  const ScanTotals* preceding_totals;
  /// Zeroed, in the order of the scan.
  Block* blocks;
};

/// The planes of the components, each of whole MCUs.
struct SamplePlanes {
  std::uint8_t *luma, *blue, *red;
};

/// Dequantizes the blocks and applies the inverse DCT.
struct TransformBlocks {
  static constexpr const char* name = "transform JPEG blocks";
  static constexpr int grain_size = 8;
  FrameLayout frame;
  const ComponentTables* tables;
  const Block* blocks;
  SamplePlanes planes;
  /// Set if a value is so large that libjpeg's result depends on the processor. No image of 8 bits gives one.
  int* has_overflow;
};

/// Upsamples the chroma and converts to RGB. Its grid is the stored image.
struct ConvertSamples {
  static constexpr const char* name = "convert JPEG samples";
  FrameLayout frame;
  SamplePlanes planes;
  UprightLayout layout;
  Rgba* pixels;
};

}  // namespace rayknit::jpeg
