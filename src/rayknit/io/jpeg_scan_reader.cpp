#include "rayknit/io/jpeg_scan_reader.h"

#include <algorithm>
#include <cstring>

#include "rayknit/io/jpeg_codec.h"

namespace rayknit::io {
namespace {

/// Bit positions are ints.
constexpr std::size_t max_scan_bytes = std::size_t{250} << 20;
/// libjpeg does not interpolate the chroma of narrower images.
constexpr unsigned min_scan_width = 5;

std::optional<jpeg::FrameLayout> find_frame_layout(const jpeg_decompress_struct& decoder) {
  const bool is_gray = decoder.jpeg_color_space == JCS_GRAYSCALE;
  if (decoder.progressive_mode != FALSE || decoder.arith_code != FALSE || decoder.data_precision != 8 ||
      (!is_gray && decoder.jpeg_color_space != JCS_YCbCr) || decoder.comps_in_scan != decoder.num_components ||
      decoder.Ss != 0 || decoder.Se != jpeg::coefficient_count - 1 || decoder.image_width < min_scan_width ||
      std::max(decoder.image_width, decoder.image_height) > max_image_side)
    return std::nullopt;
  for (int i = 0; i < decoder.num_components; ++i) {
    const jpeg_component_info& component = decoder.comp_info[i];
    if (decoder.cur_comp_info[i] != &component || (i > 0 && component.h_samp_factor * component.v_samp_factor != 1))
      return std::nullopt;
  }
  // A scan of one component has no interleaving.
  const int columns = is_gray ? 1 : decoder.comp_info[0].h_samp_factor;
  const int rows = is_gray ? 1 : decoder.comp_info[0].v_samp_factor;
  if (columns > 2 || rows > columns) return std::nullopt;
  const auto width = static_cast<int>(decoder.image_width), height = static_cast<int>(decoder.image_height);
  return jpeg::FrameLayout{.width = width,
                           .height = height,
                           .component_count = decoder.num_components,
                           .luma_columns = columns,
                           .luma_rows = rows,
                           .mcu_columns = (width - 1) / (columns * jpeg::block_side) + 1,
                           .mcu_rows = (height - 1) / (rows * jpeg::block_side) + 1};
}

/// Returns false if a table is missing or invalid.
bool convert_component_tables(const jpeg_decompress_struct& decoder, const jpeg_component_info& component,
                              jpeg::ComponentTables& tables) {
  const auto find_table = [](const auto& candidates, int index) {
    return index >= 0 && index < std::ssize(candidates) ? candidates[index] : nullptr;
  };
  const auto convert_code = [](const JHUFF_TBL* code, bool is_dc, jpeg::HuffmanTable& table) {
    return code != nullptr &&
           jpeg::build_huffman_table(std::span(code->bits).subspan<1>(), code->huffval, is_dc, table);
  };
  const JQUANT_TBL* const quantizers = find_table(decoder.quant_tbl_ptrs, component.quant_tbl_no);
  if (quantizers == nullptr) return false;
  std::ranges::copy(quantizers->quantval, tables.quantizers);
  return convert_code(find_table(decoder.dc_huff_tbl_ptrs, component.dc_tbl_no), true, tables.dc) &&
         convert_code(find_table(decoder.ac_huff_tbl_ptrs, component.ac_tbl_no), false, tables.ac);
}

/// Sets the scan's data and subsequences from the `bytes` after its header. Returns false unless the restart markers
/// are in sequence and the end-of-image marker follows.
bool remove_byte_stuffing(std::string_view bytes, jpeg::Scan& scan) {
  const auto count_words = [](std::size_t byte_count) { return (byte_count + jpeg::scan_padding_bytes + 3) / 4; };
  scan.data.resize(count_words(bytes.size()));
  char* const output = reinterpret_cast<char*>(scan.data.data());
  int size = 0, interval_begin = 0;
  for (int restart_count = 0;;) {
    const std::size_t length = bytes.find('\xff');
    const std::size_t marker_offset = bytes.find_first_not_of('\xff', length);
    if (marker_offset == std::string_view::npos) return false;
    std::memcpy(output + size, bytes.data(), length);
    size += static_cast<int>(length);
    const auto marker = static_cast<unsigned char>(bytes[marker_offset]);
    bytes.remove_prefix(marker_offset + 1);
    if (marker == 0 && marker_offset == length + 1) {
      output[size++] = '\xff';
      continue;
    }
    if (size == interval_begin) return false;
    for (int begin = 8 * interval_begin; begin < 8 * size; begin += jpeg::subsequence_bits)
      scan.subsequences.push_back({begin, 8 * size});
    interval_begin = size;
    if (marker == JPEG_EOI) break;
    if (marker != JPEG_RST0 + restart_count++ % 8) return false;
  }
  scan.data.resize(count_words(size));
  return true;
}

}  // namespace

std::optional<jpeg::Scan> extract_jpeg_scan(std::string_view file) {
  JpegCodec<jpeg_decompress_struct> codec;
  const jpeg_decompress_struct& decoder = codec.state;
  read_jpeg_header(file, codec.state);
  const std::optional<jpeg::FrameLayout> frame = find_frame_layout(decoder);
  if (!frame || file.size() > max_scan_bytes) return std::nullopt;
  jpeg::Scan scan{.frame = *frame,
                  .tables = std::vector<jpeg::ComponentTables>(frame->component_count),
                  .mcus_per_interval = decoder.restart_interval > 0 ? static_cast<int>(decoder.restart_interval)
                                                                    : frame->mcu_columns * frame->mcu_rows};
  for (int i = 0; i < frame->component_count; ++i) {
    if (!convert_component_tables(decoder, decoder.comp_info[i], scan.tables[i])) return std::nullopt;
  }
  if (!remove_byte_stuffing(file.substr(file.size() - decoder.src->bytes_in_buffer), scan)) return std::nullopt;
  // A block takes at least two bits, so a short file cannot make the decoder allocate much memory.
  if (scan.subsequences.back().interval_end < 2 * frame->get_block_count()) return std::nullopt;
  return scan;
}

}  // namespace rayknit::io
