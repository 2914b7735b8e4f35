#include "rayknit/image/jpeg_scan.h"

#include <algorithm>
#include <utility>

#include "rayknit/compute/launch.h"
#include "rayknit/compute/scalar.h"

namespace rayknit::jpeg {
namespace {

/// The rounds that are enqueued between two checks for convergence. One that has nothing to decode takes microseconds.
constexpr int rounds_per_check = 8;
/// A periodic stream other than a run of UniformMcu may never synchronize by itself, and then advances by one
/// subsequence in each round. After this many rounds, the host is faster.
constexpr int max_round_count = 512;

int count_items(int index_count) { return (index_count + gpu_warp_size - 1) / gpu_warp_size; }

/// Returns a `bit_count` of zero if one of the codes is long, which only a file without uniform areas gives them.
UniformMcu find_uniform_mcu(const Scan& scan) {
  UniformMcu mcu{};
  const auto append_code = [&](const HuffmanTable& table, int step) {
    const auto* const entry = std::ranges::find(table.short_entries, pack_huffman_entry(0, 0, step),
                                                [](int candidate) { return candidate & ~31; });
    if (entry == std::end(table.short_entries)) return false;
    const auto prefix = static_cast<std::uint64_t>(entry - table.short_entries);
    if (mcu.bit_count < 64) mcu.pattern |= prefix << (64 - short_code_bits) >> mcu.bit_count;
    mcu.bit_count += *entry & 31;
    return true;
  };
  for (int i = 0; i < scan.frame.get_blocks_per_mcu(); ++i) {
    const ComponentTables& tables = scan.tables[max(i - scan.frame.get_luma_blocks_per_mcu() + 1, 0)];
    if (!append_code(tables.dc, 1) || !append_code(tables.ac, coefficient_count)) return {};
  }
  for (int length = mcu.bit_count; length < 64; length *= 2) mcu.pattern |= mcu.pattern >> length;
  return mcu;
}

/// Sets the true entry state and the totals of each subsequence. Returns false if that takes too many rounds.
bool synchronize_scan(const Context& context, const ScanView& scan, UniformMcu uniform_mcu, int* entry_states,
                      ScanTotals* totals) {
  const int count = scan.subsequence_count;
  const Buffer<int> exit_states(context, 2 * count);
  const Buffer<SynchronizationStatus> status(context, 1);
  for (int round_count = 0; round_count < max_round_count;) {
    for (const int end = round_count + rounds_per_check; round_count < end; ++round_count) {
      launch_warps(context, count_items(count),
                   SynchronizeScan{.scan = scan,
                                   .uniform_mcu = uniform_mcu,
                                   .round_index = round_count,
                                   .previous_exit_states = exit_states.data() + round_count % 2 * count,
                                   .exit_states = exit_states.data() + (1 - round_count % 2) * count,
                                   .entry_states = entry_states,
                                   .totals = totals,
                                   .status = status.data()});
    }
    const auto [changing_round_count, has_uniform_run] = status.download_first(1)[0];
    if (changing_round_count == round_count) continue;
    if (has_uniform_run == 0 || uniform_mcu.bit_count == 0) return true;
    // The states in the runs are only guesses, which the next rounds confirm or correct.
    uniform_mcu = {};
  }
  return false;
}

/// Replaces the totals of each subsequence by DecodeCoefficients::preceding_totals. Returns whether all codes are valid
/// and each restart interval has its number of blocks.
bool accumulate_totals(const Scan& scan, std::span<ScanTotals> totals) {
  const std::int64_t block_count = scan.frame.get_block_count();
  const std::int64_t blocks_per_interval = std::int64_t{scan.mcus_per_interval} * scan.frame.get_blocks_per_mcu();
  std::int64_t expected_count = 0;
  ScanTotals sum{};
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const ScanTotals term = std::exchange(totals[i], sum);
    sum.block_count += term.block_count;
    if (term.is_invalid || sum.block_count > block_count) return false;
    for (int c = 0; c < max_component_count; ++c) sum.dc_sums[c] += term.dc_sums[c];
    if (scan.subsequences[i].begin + subsequence_bits < scan.subsequences[i].interval_end) continue;
    expected_count = min(expected_count + blocks_per_interval, block_count);
    if (sum.block_count != expected_count) return false;
    sum = {.block_count = sum.block_count, .dc_sums = {}, .is_invalid = false};
  }
  return sum.block_count == block_count;
}

bool decode_coefficients(const Context& context, const Scan& scan, const ComponentTables* tables, Block* blocks) {
  Buffer<std::uint32_t> data(context, scan.data.size());
  data.upload(scan.data);
  const Buffer<Subsequence> subsequences(context, scan.subsequences);
  const ScanView view{scan.frame, tables, data.data(), subsequences.data(), static_cast<int>(subsequences.size())};
  const Buffer<int> entry_states(context, subsequences.size());
  Buffer<ScanTotals> totals(context, subsequences.size());
  if (!synchronize_scan(context, view, find_uniform_mcu(scan), entry_states.data(), totals.data())) return false;
  Array<ScanTotals> host_totals = totals.download_first(totals.size());
  if (!accumulate_totals(scan, host_totals)) return false;
  totals.upload(host_totals);
  launch_warps(context, count_items(view.subsequence_count),
               DecodeCoefficients{view, entry_states.data(), totals.data(), blocks});
  return true;
}

/// Returns the entry of an AC or DC `symbol` (T.81, F.1.2).
std::uint16_t make_huffman_entry(int code_bits, int symbol, bool is_dc) {
  constexpr int zero_run_symbol = 0xf0;
  const int value_bits = symbol & 15;
  const bool ends_block = !is_dc && value_bits == 0 && symbol != zero_run_symbol;
  return pack_huffman_entry(code_bits, value_bits, ends_block ? coefficient_count : (symbol >> 4) + 1);
}

}  // namespace

bool build_huffman_table(std::span<const std::uint8_t, max_code_bits> code_counts,
                         std::span<const std::uint8_t> symbols, bool is_dc, HuffmanTable& table) {
  constexpr int short_shift = max_code_bits - short_code_bits;
  // Each code is a prefix of a range of words, and the ranges follow each other.
  int word = 0;
  std::size_t symbol_index = 0;
  for (int code_bits = 1; code_bits <= max_code_bits; ++code_bits) {
    if (code_bits == short_code_bits + 1) table.first_long_word = word;
    const int word_count = 1 << (max_code_bits - code_bits);
    for (int i = 0; i < code_counts[code_bits - 1]; ++i, ++symbol_index, word += word_count) {
      // No code may consist of ones only.
      if (symbol_index >= min<std::size_t>(symbols.size(), 256) || word + word_count >= 1 << max_code_bits)
        return false;
      if (is_dc && symbols[symbol_index] > 15) return false;
      const std::uint16_t entry = make_huffman_entry(code_bits, symbols[symbol_index], is_dc);
      if (code_bits <= short_code_bits) {
        std::fill_n(table.short_entries + (word >> short_shift), word_count >> short_shift, entry);
      } else {
        std::fill_n(table.long_entries + (word - table.first_long_word), word_count, entry);
      }
    }
  }
  return true;
}

bool decode_scan(const Context& context, const Scan& scan, int orientation, Rgba* pixels) {
  const FrameLayout& frame = scan.frame;
  const Buffer<ComponentTables> tables(context, scan.tables);
  const Buffer<Block> blocks(context, frame.get_block_count());
  if (!decode_coefficients(context, scan, tables.data(), blocks.data())) return false;

  const std::size_t chroma_bytes = std::size_t{coefficient_count} * frame.mcu_columns * frame.mcu_rows;
  const Buffer<std::uint8_t> samples(context, blocks.size() * coefficient_count);
  SamplePlanes planes{.luma = samples.data(), .blue = nullptr, .red = nullptr};
  if (frame.component_count > 1) {
    planes.blue = planes.luma + frame.get_luma_blocks_per_mcu() * chroma_bytes;
    planes.red = planes.blue + chroma_bytes;
  }
  const Buffer<int> has_overflow(context, 1);
  launch_warps(context, count_items(frame.get_block_count()),
               TransformBlocks{frame, tables.data(), blocks.data(), planes, has_overflow.data()});
  launch(context, {frame.width, frame.height},
         ConvertSamples{frame, planes, compute_upright_layout(frame.width, frame.height, orientation), pixels});
  return has_overflow.download_first(1)[0] == 0;
}

}  // namespace rayknit::jpeg
