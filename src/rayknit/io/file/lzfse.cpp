// An LZFSE stream is a sequence of blocks: uncompressed ("bvx-"), LZVN ("bvxn"), or LZ77 with tabled asymmetric numeral
// systems ("bvx2"; Duda 2013). A block is a list of commands (L, M, D): copy L literal bytes, and then M bytes from D
// bytes before the end of the output. Debian has no library for the format.

#include "rayknit/io/file/lzfse.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "rayknit/core/error.h"

namespace rayknit::io {
namespace {

void require_valid_lzfse(bool is_valid) {
  if (!is_valid) [[unlikely]]
    throw InputError("the LZFSE data is truncated or corrupt; copy or export it again");
}

std::string_view read_lzfse_bytes(std::string_view& stream, std::size_t byte_count) {
  require_valid_lzfse(byte_count <= stream.size());
  const std::string_view bytes = stream.substr(0, byte_count);
  stream.remove_prefix(byte_count);
  return bytes;
}

std::uint64_t read_lzfse_number(std::string_view& stream, std::size_t byte_count) {
  std::uint64_t value = 0;
  std::memcpy(&value, read_lzfse_bytes(stream, byte_count).data(), byte_count);
  return value;
}

std::uint32_t extract_bits(std::uint64_t word, std::size_t offset, std::size_t bit_count) {
  return static_cast<std::uint32_t>(word >> offset & ((std::uint64_t{1} << bit_count) - 1));
}

/// Reads fields of at most 32 bits. Bit 0 is the lowest bit of the first byte.
class BitSequence {
 public:
  /// The last `unused_bit_count` bits are not part of the sequence.
  BitSequence(std::string_view bytes, std::size_t unused_bit_count) : padded_bytes_(bytes) {
    require_valid_lzfse(unused_bit_count <= 8 * bytes.size());
    end_ = 8 * bytes.size() - unused_bit_count;
    padded_bytes_.append(sizeof(std::uint64_t), '\0');
  }

  std::uint32_t pop_front(std::size_t bit_count) {
    require_valid_lzfse(bit_count <= end_ - begin_);
    begin_ += bit_count;
    return get_field(begin_ - bit_count, bit_count);
  }
  std::uint32_t pop_back(std::size_t bit_count) {
    require_valid_lzfse(bit_count <= end_ - begin_);
    end_ -= bit_count;
    return get_field(end_, bit_count);
  }

 private:
  [[nodiscard]] std::uint32_t get_field(std::size_t offset, std::size_t bit_count) const {
    std::uint64_t word = 0;
    std::memcpy(&word, padded_bytes_.data() + offset / 8, sizeof(word));
    return extract_bits(word, offset % 8, bit_count);
  }

  std::string padded_bytes_;
  std::size_t begin_ = 0, end_ = 0;
};

/// The number of leading ones of the prefix code selects a range of frequencies, and the following bits one of them.
std::uint32_t read_symbol_frequency(BitSequence& bits) {
  constexpr std::array<std::uint32_t, 5> range_starts = {0, 2, 4, 8, 24}, offset_bit_counts = {1, 1, 2, 4, 10};
  std::size_t range = 0;
  while (range < 4 && bits.pop_front(1) == 1) ++range;
  return range_starts[range] + bits.pop_front(offset_bit_counts[range]);
}

/// The decoding table of one alphabet. Symbol i stands for 2^get_extra_bit_count(i) consecutive values.
class AnsDecoder {
 public:
  AnsDecoder(BitSequence& frequencies, int symbol_count, std::uint32_t state_count, int (*get_extra_bit_count)(int)) {
    std::uint32_t first_value = 0;
    for (int symbol = 0; symbol < symbol_count; ++symbol) {
      const std::uint32_t frequency = read_symbol_frequency(frequencies);
      const int extra_bit_count = get_extra_bit_count(symbol);
      require_valid_lzfse(states_.size() + frequency <= state_count);
      for (std::uint32_t x = frequency; x < 2 * frequency; ++x) {
        const int state_bit_count = std::bit_width(state_count) - std::bit_width(x);
        states_.push_back({first_value, static_cast<std::uint16_t>((x << state_bit_count) - state_count),
                           static_cast<std::uint8_t>(state_bit_count), static_cast<std::uint8_t>(extra_bit_count)});
      }
      first_value += 1U << extra_bit_count;
    }
  }

  std::uint32_t decode_value(std::uint32_t& state_index, BitSequence& bits) const {
    require_valid_lzfse(state_index < states_.size());
    const State& state = states_[state_index];
    const std::uint32_t field = bits.pop_back(state.state_bit_count + state.extra_bit_count);
    state_index = state.first_successor + (field >> state.extra_bit_count);
    return state.first_value + extract_bits(field, 0, state.extra_bit_count);
  }

 private:
  struct State {
    std::uint32_t first_value;
    std::uint16_t first_successor;
    std::uint8_t state_bit_count, extra_bit_count;
  };
  std::vector<State> states_;
};

/// Executes the commands of one block, which must append exactly `byte_count` bytes to `output`.
class Lz77Writer {
 public:
  Lz77Writer(std::string& output, std::size_t byte_count) : output_(output), size_(output.size()) {
    output.resize(size_ + byte_count);
  }

  [[nodiscard]] bool is_complete() const { return size_ == output_.size(); }

  /// A `distance` of zero repeats the previous one.
  void execute_command(std::string_view literals, std::size_t match_length, std::size_t distance) {
    require_valid_lzfse(literals.size() + match_length <= output_.size() - size_);
    char* const bytes = output_.data();
    size_ += literals.copy(bytes + size_, literals.size());
    if (distance != 0) distance_ = distance;
    require_valid_lzfse(match_length == 0 || (distance_ > 0 && distance_ <= size_));
    // The ranges may overlap, which repeats the last `distance_` bytes.
    for (std::size_t i = size_; i < size_ + match_length; ++i) bytes[i] = bytes[i - distance_];
    size_ += match_length;
  }

 private:
  std::string& output_;
  std::size_t size_, distance_ = 0;
};

void decode_ans_block(std::string_view& stream, Lz77Writer& writer) {
  constexpr std::size_t fixed_header_bytes = 32;
  const std::uint64_t counts = read_lzfse_number(stream, 8), literal_fields = read_lzfse_number(stream, 8),
                      command_fields = read_lzfse_number(stream, 8);
  BitSequence frequencies(read_lzfse_bytes(stream, extract_bits(command_fields, 0, 32) - fixed_header_bytes), 0);
  const AnsDecoder literal_lengths(frequencies, 20, 64,
                                   [](int i) { return i < 16 ? 0 : std::array{2, 3, 5, 8}[i - 16]; });
  const AnsDecoder match_lengths(frequencies, 20, 64,
                                 [](int i) { return i < 16 ? 0 : std::array{3, 5, 8, 11}[i - 16]; });
  const AnsDecoder distances(frequencies, 64, 256, [](int i) { return i / 4; });
  const AnsDecoder literal_bytes(frequencies, 256, 1024, [](int) { return 0; });
  BitSequence literal_bits(read_lzfse_bytes(stream, extract_bits(counts, 20, 20)), 7 - extract_bits(counts, 60, 3));
  BitSequence command_bits(read_lzfse_bytes(stream, extract_bits(literal_fields, 40, 20)),
                           7 - extract_bits(literal_fields, 60, 3));

  // The literals are interleaved over four states.
  std::array<std::uint32_t, 4> literal_states{};
  for (std::size_t i = 0; i < 4; ++i) literal_states[i] = extract_bits(literal_fields, 10 * i, 10);
  std::string literals(extract_bits(counts, 0, 20), '\0');
  for (std::size_t i = 0; i < literals.size(); ++i)
    literals[i] = static_cast<char>(literal_bytes.decode_value(literal_states[i % 4], literal_bits));

  std::string_view unread_literals = literals;
  std::uint32_t literal_length_state = extract_bits(command_fields, 32, 10),
                match_length_state = extract_bits(command_fields, 42, 10),
                distance_state = extract_bits(command_fields, 52, 10);
  for (std::uint32_t i = extract_bits(counts, 40, 20); i > 0; --i) {
    const std::uint32_t literal_length = literal_lengths.decode_value(literal_length_state, command_bits);
    const std::uint32_t match_length = match_lengths.decode_value(match_length_state, command_bits);
    const std::uint32_t distance = distances.decode_value(distance_state, command_bits);
    writer.execute_command(read_lzfse_bytes(unread_literals, literal_length), match_length, distance);
  }
}

/// The comments give the bits of each command, which its literals follow.
void decode_lzvn_command(std::string_view& payload, Lz77Writer& writer) {
  const std::size_t opcode = read_lzfse_number(payload, 1), low_bits = opcode & 7;
  std::size_t literal_length = 0, match_length = 0, distance = 0;
  if (opcode == 0x0e || opcode == 0x16) return;
  if (opcode >= 0xe0) {  // 1110LLLL or 1111MMMM; a length of zero is followed by the length minus 16.
    const std::size_t length = (opcode & 15) != 0 ? opcode & 15 : 16 + read_lzfse_number(payload, 1);
    (opcode < 0xf0 ? literal_length : match_length) = length;
  } else if (opcode >> 5 == 5) {  // 101LLMMM DDDDDDMM DDDDDDDD
    const std::size_t operand = read_lzfse_number(payload, 2);
    literal_length = opcode >> 3 & 3;
    match_length = 3 + (low_bits << 2 | (operand & 3));
    distance = operand >> 2;
  } else {  // LLMMMDDD DDDDDDDD, LLMMM110 for the previous distance, or LLMMM111 with a 16-bit distance
    require_valid_lzfse(opcode >> 4 != 0x7 && opcode >> 4 != 0xd && (low_bits != 6 || opcode >= 0x40));
    literal_length = opcode >> 6;
    match_length = 3 + (opcode >> 3 & 7);
    if (low_bits < 6) distance = low_bits << 8 | read_lzfse_number(payload, 1);
    if (low_bits == 7) distance = read_lzfse_number(payload, 2);
  }
  writer.execute_command(read_lzfse_bytes(payload, literal_length), match_length, distance);
}

}  // namespace

std::string decompress_lzfse(std::string_view stream, std::size_t max_byte_count) {
  std::string output;
  for (std::string_view magic; (magic = read_lzfse_bytes(stream, 4)) != "bvx$";) {
    require_valid_lzfse(magic == "bvx2" || magic == "bvxn" || magic == "bvx-");
    const std::size_t byte_count = read_lzfse_number(stream, 4);
    if (output.size() + byte_count > max_byte_count)
      throw InputError(fmt::format("the LZFSE data expands to more than {} bytes", max_byte_count));
    Lz77Writer writer(output, byte_count);
    if (magic == "bvx2") {
      decode_ans_block(stream, writer);
    } else if (magic == "bvxn") {
      const std::size_t payload_bytes = read_lzfse_number(stream, 4);
      std::string_view payload = read_lzfse_bytes(stream, payload_bytes);
      while (!writer.is_complete()) decode_lzvn_command(payload, writer);
    } else {
      writer.execute_command(read_lzfse_bytes(stream, byte_count), 0, 0);
    }
    require_valid_lzfse(writer.is_complete());
  }
  return output;
}

}  // namespace rayknit::io
