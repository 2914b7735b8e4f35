#pragma once

#include <bit>
#include <filesystem>
#include <string>
#include <string_view>

namespace rayknit {

static_assert(std::endian::native == std::endian::little, "binary formats are read and written in host byte order");

using Path = std::filesystem::path;

/// Returns the file's bytes. Throws InputError with the path and the cause.
std::string read_file(const Path& path);

/// Creates or replaces the file atomically, and creates missing parent directories. Throws InputError if `path` is a
/// FIFO, a device node or a socket, and Error if the write fails.
void write_file(const Path& path, std::string_view bytes);

}  // namespace rayknit
