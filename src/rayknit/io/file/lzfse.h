#pragma once

#include <string>
#include <string_view>

namespace rayknit::io {

/// Decompresses a stream in Apple's LZFSE format. Throws InputError if it is corrupt, or expands to more than
/// `max_byte_count` bytes.
std::string decompress_lzfse(std::string_view stream, std::size_t max_byte_count);

}  // namespace rayknit::io
