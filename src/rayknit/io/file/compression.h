#pragma once

#include <string>
#include <string_view>

#include "rayknit/core/array.h"
#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// Returns the file's contents, decompressed if they are gzip, bzip2 or xz data.
Array<char> read_decompressed(const Threads& threads, const Path& path);

/// Returns whether `path` ends in .gz, .bz2 or .xz, in any letter case.
bool has_compression_suffix(const Path& path);

/// Returns `path` without a final .gz, .bz2 or .xz.
Path strip_compression_suffix(const Path& path);

/// Returns `text` as one complete stream in the compression format that the suffix of `path` selects. All three formats
/// allow a file to be a concatenation of such streams.
std::string compress_text(const Path& path, std::string_view text);

}  // namespace rayknit::io
