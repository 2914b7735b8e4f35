// Decoding of a sequential JPEG scan. The integer arithmetic rounds like libjpeg's defaults, so the pixels are equal.

#include "rayknit/compute/atomic.h"
#include "rayknit/compute/kernel.h"
#include "rayknit/image/jpeg_kernel_args.h"

namespace rayknit::RAYKNIT_TARGET {

/// Calls body(index) for the item's indices below `count`.
DEVICE void for_each_item_index(WarpItem at, int count, auto body) {
  const int end = min((at.item + 1) * gpu_warp_size, count);
  for (int i = at.item * gpu_warp_size + get_rank_in_warp(); i < end; i += warp_size) body(i);
}

/// Reads a scan from its most significant bits.
class ScanBitReader {
 public:
  DEVICE ScanBitReader(const std::uint32_t* data, int position)
      : data_(data),
        position_(position),
        window_(std::uint64_t{swap_bytes(data[position >> 5])} << 32 | swap_bytes(data[(position >> 5) + 1])),
        prefetched_(data[(position >> 5) + 2]) {}

  [[nodiscard]] DEVICE int get_position() const { return position_; }
  /// Returns the next 32 bits.
  [[nodiscard]] DEVICE std::uint32_t peek_bits() const {
    return static_cast<std::uint32_t>(window_ << (position_ & 31) >> 32);
  }
  /// Requires `count` <= 32.
  DEVICE void skip_bits(int count) {
    const bool crosses_boundary = (position_ & 31) + count >= 32;
    position_ += count;
    if (!crosses_boundary) return;
    window_ = window_ << 32 | swap_bytes(prefetched_);
    prefetched_ = data_[(position_ >> 5) + 2];
  }

 private:
  DEVICE static std::uint32_t swap_bytes(std::uint32_t x) {
#ifdef __CUDACC__
    return __byte_perm(x, 0, 0x0123);
#else
    return __builtin_bswap32(x);
#endif
  }

  const std::uint32_t* data_;
  int position_;
  std::uint64_t window_;
  std::uint32_t prefetched_;
};

DEVICE int find_huffman_entry(const jpeg::HuffmanTable& table, std::uint32_t bits) {
  const int entry = table.short_entries[bits >> (32 - jpeg::short_code_bits)];
  if (entry != 0) return entry;
  const int word = static_cast<int>(bits >> (32 - jpeg::max_code_bits));
  return table.long_entries[min(word - table.first_long_word, int{jpeg::max_long_word_count})];
}

/// Returns the signed value in the last `value_bits` of the first `bit_count` of `bits` (T.81, F.2.2.1).
DEVICE int extend_value(std::uint32_t bits, int bit_count, int value_bits) {
  const int mask = (1 << value_bits) - 1, value = static_cast<int>(bits >> (32 - bit_count)) & mask;
  return 2 * value > mask ? value : value - mask;
}

/// Decodes the codes that start in a subsequence, adds them to `totals`, and returns the exit state. A state has the
/// bit offset of the first code in its bits 0 to 5, the block's index in its MCU in 6 to 8, and the zigzag index in 9
/// to 14.
template <bool stores_coefficients>
DEVICE int decode_subsequence(const jpeg::ScanView& scan, jpeg::Subsequence range, int state, jpeg::ScanTotals& totals,
                              jpeg::Block* blocks) {
  const int end = min(range.begin + jpeg::subsequence_bits, range.interval_end);
  const int luma_block_count = scan.frame.get_luma_blocks_per_mcu(), block_count = scan.frame.get_blocks_per_mcu();
  int block_index = state >> 6 & 7, zigzag_index = state >> 9 & 63;
  ScanBitReader reader(scan.data, range.begin + (state & 63));
  while (reader.get_position() < end) {
    const int component = max(block_index - luma_block_count + 1, 0);
    const std::uint32_t bits = reader.peek_bits();
    const int entry =
        find_huffman_entry(zigzag_index == 0 ? scan.tables[component].dc : scan.tables[component].ac, bits);
    const int bit_count = entry == 0 ? jpeg::max_code_bits : entry & 31, value_bits = entry >> 5 & 15;
    if (const int remaining_bits = range.interval_end - reader.get_position(); bit_count > remaining_bits) {
      // An interval is padded to whole bytes with ones, which are no complete code.
      totals.is_invalid |= remaining_bits >= 8;
      break;
    }
    reader.skip_bits(bit_count);
    int value = extend_value(bits, bit_count, value_bits);
    const bool is_dc = zigzag_index == 0;
    if (is_dc) {
      UNROLL
      for (int i = 0; i < jpeg::max_component_count; ++i) {
        if (i == component) value = totals.dc_sums[i] = static_cast<std::uint16_t>(totals.dc_sums[i] + value);
      }
    }
    zigzag_index += entry >> 9;
    totals.is_invalid |= entry == 0 || (value_bits > 0 && zigzag_index > jpeg::coefficient_count);
    if (stores_coefficients && value != 0)
      blocks[totals.block_count].coefficients[zigzag_index - 1] = static_cast<std::int16_t>(value);
    if (zigzag_index >= jpeg::coefficient_count) {
      zigzag_index = 0;
      block_index = block_index + 1 == block_count ? 0 : block_index + 1;
      ++totals.block_count;
    }
  }
  totals.is_invalid |= end == range.interval_end && zigzag_index != 0;
  return max(reader.get_position() - end, 0) | block_index << 6 | zigzag_index << 9;
}

/// Marks an entry state that find_uniform_state() returned.
inline constexpr int uniform_state_flag = 1 << 15;

/// Returns the state at the subsequence's first MCU if that starts a run of `mcu`, and otherwise zero.
DEVICE int find_uniform_state(const jpeg::ScanView& scan, jpeg::Subsequence range, jpeg::UniformMcu mcu) {
  if (range.begin + jpeg::subsequence_bits > range.interval_end) return 0;
  ScanBitReader first_half(scan.data, range.begin), second_half(scan.data, range.begin + 32);
  for (int offset = 0; offset < min(mcu.bit_count, 64); ++offset) {
    if ((std::uint64_t{first_half.peek_bits()} << 32 | second_half.peek_bits()) == mcu.pattern)
      return offset | uniform_state_flag;
    first_half.skip_bits(1);
    second_half.skip_bits(1);
  }
  return 0;
}

DEVICE int choose_entry_state(const jpeg::SynchronizeScan& kernel, int index) {
  const jpeg::Subsequence range = kernel.scan.subsequences[index];
  if (index == 0 || kernel.scan.subsequences[index - 1].interval_end == range.begin) return 0;
  if (kernel.round_index == 0) {
    const int state = find_uniform_state(kernel.scan, range, kernel.uniform_mcu);
    if (state != 0) atomic_store(&kernel.status->has_uniform_run, 1);
    return state;
  }
  const bool keeps_state = kernel.uniform_mcu.bit_count > 0 && (kernel.entry_states[index] & uniform_state_flag) != 0;
  return keeps_state ? kernel.entry_states[index] : kernel.previous_exit_states[index - 1];
}

DEVICE void run(const jpeg::SynchronizeScan& kernel, WarpItem at) {
  for_each_item_index(at, kernel.scan.subsequence_count, [&](int i) ALWAYS_INLINE {
    const int entry_state = choose_entry_state(kernel, i);
    int exit_state = kernel.previous_exit_states[i];
    if (kernel.round_index == 0 || entry_state != kernel.entry_states[i]) {
      jpeg::ScanTotals totals{};
      exit_state = decode_subsequence<false>(kernel.scan, kernel.scan.subsequences[i], entry_state, totals, nullptr);
      kernel.entry_states[i] = entry_state;
      kernel.totals[i] = totals;
      if (exit_state != kernel.previous_exit_states[i])
        atomic_store(&kernel.status->changing_round_count, kernel.round_index + 1);
    }
    kernel.exit_states[i] = exit_state;
  });
}

DEVICE void run(const jpeg::DecodeCoefficients& kernel, WarpItem at) {
  for_each_item_index(at, kernel.scan.subsequence_count, [&](int i) ALWAYS_INLINE {
    jpeg::ScanTotals totals = kernel.preceding_totals[i];
    decode_subsequence<true>(kernel.scan, kernel.scan.subsequences[i], kernel.entry_states[i], totals, kernel.blocks);
  });
}

/// Limits `value` to [-limit, limit], and records whether it was outside.
DEVICE int saturate_value(int value, int limit, bool& has_overflow) {
  const int result = clamp(value, -limit, limit);
  has_overflow |= result != value;
  return result;
}

/// Replaces x[0], x[stride], ... by their 8-point inverse DCT times 2^(14.5 - shift). The factors are the sums of the
/// 13-bit constants in the factorization of Loeffler, Ligtenberg and Moschytz (1989).
template <int stride, int shift>
DEVICE void transform_line(int* x, int limit, bool& has_overflow) {
  const int rounding = 1 << (shift - 1);
  const int sum = 8192 * (x[0] + x[4 * stride]) + rounding, difference = 8192 * (x[0] - x[4 * stride]) + rounding;
  const int outer = 10703 * x[2 * stride] + 4433 * x[6 * stride], inner = 4433 * x[2 * stride] - 10704 * x[6 * stride];
  const int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const int x1 = x[stride], x3 = x[3 * stride], x5 = x[5 * stride], x7 = x[7 * stride];
  const int odd[4] = {11363 * x1 + 9633 * x3 + 6437 * x5 + 2260 * x7, 9633 * x1 - 2259 * x3 - 11362 * x5 - 6436 * x7,
                      6437 * x1 - 11362 * x3 + 2261 * x5 + 9633 * x7, 2260 * x1 - 6436 * x3 + 9633 * x5 - 11363 * x7};
  UNROLL
  for (int i = 0; i < 4; ++i) {
    x[i * stride] = saturate_value((even[i] + odd[i]) >> shift, limit, has_overflow);
    x[(7 - i) * stride] = saturate_value((even[i] - odd[i]) >> shift, limit, has_overflow);
  }
}

/// Returns the position in the zigzag sequence of the coefficient in column u and row v.
DEVICE int compute_zigzag_index(int u, int v) {
  // The second half of the sequence is the first, reversed and turned by 180 degrees.
  const bool is_mirrored = u + v > 7;
  const int column = is_mirrored ? 7 - u : u, row = is_mirrored ? 7 - v : v, diagonal = column + row;
  const int index = diagonal * (diagonal + 1) / 2 + (diagonal % 2 == 0 ? column : row);
  return is_mirrored ? 63 - index : index;
}

DEVICE void transform_block(const jpeg::TransformBlocks& kernel, int index) {
  // libjpeg's SIMD code adds pairs of intermediate values in 16 bits, and its scalar code wraps samples at 10 bits.
  constexpr int max_intermediate = 16383, max_sample = 511, side = jpeg::block_side;
  const jpeg::FrameLayout& frame = kernel.frame;
  const int mcu = index / frame.get_blocks_per_mcu(), index_in_mcu = index % frame.get_blocks_per_mcu();
  const int component = max(index_in_mcu - frame.get_luma_blocks_per_mcu() + 1, 0);
  const jpeg::Block block = kernel.blocks[index];
  bool has_overflow = false;
  int values[jpeg::coefficient_count];
  UNROLL_ON_GPU
  for (int i = 0; i < jpeg::coefficient_count; ++i) {
    values[i] = saturate_value(
        block.coefficients[compute_zigzag_index(i % side, i / side)] * kernel.tables[component].quantizers[i],
        max_intermediate, has_overflow);
  }
  UNROLL_ON_GPU
  for (int x = 0; x < side; ++x) transform_line<side, 11>(values + x, max_intermediate, has_overflow);

  int column = mcu % frame.mcu_columns, row = mcu / frame.mcu_columns, stride = side * frame.mcu_columns;
  if (component == 0) {
    column = column * frame.luma_columns + index_in_mcu % frame.luma_columns;
    row = row * frame.luma_rows + index_in_mcu / frame.luma_columns;
    stride *= frame.luma_columns;
  }
  std::uint8_t* const plane =
      component == 0 ? kernel.planes.luma : (component == 1 ? kernel.planes.blue : kernel.planes.red);
  UNROLL_ON_GPU
  for (int y = 0; y < side; ++y) {
    transform_line<1, 18>(values + side * y, max_sample, has_overflow);
    std::uint64_t samples = 0;
    UNROLL
    for (int x = 0; x < side; ++x)
      samples |= static_cast<std::uint64_t>(clamp(values[side * y + x] + 128, 0, 255)) << 8 * x;
    reinterpret_cast<std::uint64_t*>(plane + (side * row + y) * stride)[column] = samples;
  }
  if (has_overflow) atomic_store(kernel.has_overflow, 1);
}

DEVICE void run(const jpeg::TransformBlocks& kernel, WarpItem at) {
  for_each_item_index(at, kernel.frame.get_block_count(), [&](int i) ALWAYS_INLINE { transform_block(kernel, i); });
}

DEVICE Int gather_sample(const std::uint8_t* plane, Int index) {
  const Int word = gather(reinterpret_cast<const std::int32_t*>(plane), index >> 2);
  const Int half = select((index & 2) == 0, word, word >> 16);
  return select((index & 1) == 0, half, half >> 8) & 255;
}

/// Returns the chroma minus 128 at the pixel (x, y). A subsampled axis has the weights 3/4 and 1/4, and the rounding
/// alternates between the columns.
DEVICE Int interpolate_chroma(const jpeg::FrameLayout& frame, const std::uint8_t* plane, Int x, int y) {
  const int stride = jpeg::block_side * frame.mcu_columns;
  if (frame.luma_columns == 1) return gather_sample(plane, x + y * stride) - 128;
  const Int is_odd = x & 1, column = shift_right(x, 1);
  const Int other_column = clamp(column + 2 * is_odd - 1, 0, (frame.width - 1) / 2);
  const auto interpolate_row = [&](int row) ALWAYS_INLINE {
    return 3 * gather_sample(plane, column + row * stride) + gather_sample(plane, other_column + row * stride);
  };
  if (frame.luma_rows == 1) return shift_right(interpolate_row(y) + 1 + is_odd, 2) - 128;
  const int other_row = clamp(y / 2 + 2 * (y & 1) - 1, 0, (frame.height - 1) / 2);
  return shift_right(3 * interpolate_row(y / 2) + interpolate_row(other_row) + 8 - is_odd, 4) - 128;
}

DEVICE void run(const jpeg::ConvertSamples& kernel, const Lanes& lanes) {
  const jpeg::FrameLayout& frame = kernel.frame;
  const Int x = min(lanes.x, Int(frame.width - 1));
  const Int luma =
      gather_sample(kernel.planes.luma, x + lanes.y * jpeg::block_side * frame.luma_columns * frame.mcu_columns);
  Int blue = 0, red = 0;
  if (frame.component_count > 1) {
    blue = interpolate_chroma(frame, kernel.planes.blue, x, lanes.y);
    red = interpolate_chroma(frame, kernel.planes.red, x, lanes.y);
  }
  // JFIF's factors, with 16 fractional bits.
  const auto to_level = [&](Int offset) ALWAYS_INLINE {
    return shift_right(clamp(65536 * luma + offset + 32768, 0, 0xffffff), 16);
  };
  const Int color =
      to_level(91881 * red) + 256 * to_level(-22554 * blue - 46802 * red) + 65536 * to_level(116130 * blue) - (1 << 24);
  const UprightLayout& layout = kernel.layout;
  scatter(kernel.pixels, layout.origin + lanes.y * layout.row_step + x * layout.column_step, color, lanes.inside);
}

}  // namespace rayknit::RAYKNIT_TARGET

RAYKNIT_KERNEL(jpeg::SynchronizeScan);
RAYKNIT_KERNEL(jpeg::DecodeCoefficients);
RAYKNIT_KERNEL(jpeg::TransformBlocks);
RAYKNIT_KERNEL(jpeg::ConvertSamples);
