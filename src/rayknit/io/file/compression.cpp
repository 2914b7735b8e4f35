#include "rayknit/io/file/compression.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit::io {
namespace {

/// This limit is 25 times the text of the largest published BAL problem.
constexpr std::size_t max_decompressed_bytes = std::size_t{32} << 30;
/// Numeric text compresses by a factor of at most 10, so valid input stays far below this ratio.
constexpr std::size_t max_compression_ratio = 1000;

int get_archive_filter(const Path& path) {
  for (const auto& [suffix, filter] :
       {std::pair(".gz", ARCHIVE_FILTER_GZIP), {".bz2", ARCHIVE_FILTER_BZIP2}, {".xz", ARCHIVE_FILTER_XZ}}) {
    if (strcasecmp(path.extension().c_str(), suffix) == 0) return filter;
  }
  return ARCHIVE_FILTER_NONE;
}

const char* get_archive_error(archive* stream) {
  return archive_error_string(stream) != nullptr ? archive_error_string(stream) : "the data is corrupt or truncated";
}

Array<char> read_file_in_chunks(const Threads& threads, const Path& path) {
  Array<char> bytes(get_file_size(path));
  threads.for_each_chunk(bytes.size(), std::size_t{4} << 20, [&](std::size_t begin, std::size_t end) {
    read_file_range(path, begin, std::span(bytes).subspan(begin, end - begin));
  });
  return bytes;
}

}  // namespace

Array<char> read_decompressed(const Threads& threads, const Path& path) {
  Array<char> bytes = read_file_in_chunks(threads, path);
  if (bytes.empty()) return bytes;
  const std::unique_ptr<archive, decltype(&archive_read_free)> stream(archive_read_new(), archive_read_free);
  const auto check_status = [&](la_ssize_t status) {
    if (status < ARCHIVE_OK)
      throw_file_error(path, fmt::format("cannot decompress it: {}", get_archive_error(stream.get())));
    return status;
  };
  check_status(archive_read_support_filter_gzip(stream.get()));
  check_status(archive_read_support_filter_bzip2(stream.get()));
  check_status(archive_read_support_filter_xz(stream.get()));
  check_status(archive_read_support_format_raw(stream.get()));
  check_status(archive_read_open_memory(stream.get(), bytes.data(), bytes.size()));
  if (archive_filter_code(stream.get(), 0) == ARCHIVE_FILTER_NONE) return bytes;

  archive_entry* entry = nullptr;
  check_status(archive_read_next_header(stream.get(), &entry));
  const std::size_t max_size = std::min(max_decompressed_bytes, max_compression_ratio * bytes.size() + (1 << 20));
  Array<char> text(4 * bytes.size());
  std::size_t size = 0;
  while (const la_ssize_t byte_count =
             check_status(archive_read_data(stream.get(), text.data() + size, text.size() - size))) {
    size += byte_count;
    if (size > max_size)
      throw_file_error(path, fmt::format("it decompresses to more than {} bytes; decompress it first", max_size));
    if (size == text.size()) text.resize(2 * size);
  }
  text.resize(size);
  return text;
}

bool has_compression_suffix(const Path& path) { return get_archive_filter(path) != ARCHIVE_FILTER_NONE; }

Path strip_compression_suffix(const Path& path) {
  return has_compression_suffix(path) ? Path(path).replace_extension() : path;
}

std::string compress_text(const Path& path, std::string_view text) {
  const int filter = get_archive_filter(path);
  std::string bytes;
  const std::unique_ptr<archive, decltype(&archive_write_free)> stream(archive_write_new(), archive_write_free);
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(), archive_entry_free);
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  const auto append_bytes = [](archive*, void* destination, const void* source, std::size_t size) {
    static_cast<std::string*>(destination)->append(static_cast<const char*>(source), size);
    return static_cast<la_ssize_t>(size);
  };
  const auto check_status = [&](la_ssize_t status) {
    if (status < ARCHIVE_OK)
      throw Error(fmt::format("{}: cannot compress it: {}", path.string(), get_archive_error(stream.get())));
  };
  check_status(archive_write_add_filter(stream.get(), filter));
  // A timestamp would make the output bytes depend on the clock.
  if (filter == ARCHIVE_FILTER_GZIP)
    check_status(archive_write_set_filter_option(stream.get(), "gzip", "timestamp", nullptr));
  check_status(archive_write_set_format_raw(stream.get()));
  check_status(archive_write_set_bytes_per_block(stream.get(), 0));
  check_status(archive_write_open(stream.get(), &bytes, nullptr, append_bytes, nullptr));
  check_status(archive_write_header(stream.get(), entry.get()));
  check_status(archive_write_data(stream.get(), text.data(), text.size()));
  check_status(archive_write_close(stream.get()));
  return bytes;
}

}  // namespace rayknit::io
