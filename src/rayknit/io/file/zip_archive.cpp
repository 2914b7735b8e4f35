// The record layouts are those of PKWARE's APPNOTE.TXT, section 4.3.

#include "rayknit/io/file/zip_archive.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "rayknit/io/file/file_error.h"

namespace rayknit::io {
namespace {

constexpr std::size_t zip_chunk_bytes = 1 << 18;
constexpr std::uint16_t zip_stored_method = 0, zip_deflate_method = 8;

[[noreturn]] void throw_corrupt_zip(const Path& path) {
  throw_file_error(path, "the ZIP data is truncated or corrupt; copy or export it again");
}

/// A range of the file, with bounds-checked access to its fields.
class ZipRecord {
 public:
  ZipRecord(const InputFile& file, std::size_t offset, std::size_t byte_count) : file_(file) {
    if (offset > file.size() || byte_count > file.size() - offset) throw_corrupt_zip(file.get_path());
    bytes_.resize(byte_count);
    file.read_at(offset, std::as_writable_bytes(std::span(bytes_)));
  }

  [[nodiscard]] std::string_view get_bytes() const { return bytes_; }
  [[nodiscard]] std::string_view get_text(std::size_t offset, std::size_t byte_count) const {
    if (offset + byte_count > bytes_.size()) throw_corrupt_zip(file_.get_path());
    return get_bytes().substr(offset, byte_count);
  }
  [[nodiscard]] std::size_t get_number(std::size_t offset, std::size_t byte_count) const {
    std::size_t value = 0;
    std::memcpy(&value, get_text(offset, byte_count).data(), byte_count);
    return value;
  }
  void require_signature(std::size_t offset, std::string_view signature) const {
    if (get_text(offset, signature.size()) != signature) throw_corrupt_zip(file_.get_path());
  }

 private:
  const InputFile& file_;
  std::string bytes_;
};

ZipRecord read_central_directory(const InputFile& file) {
  constexpr std::size_t locator_bytes = 20, max_tail_bytes = locator_bytes + 22 + 65535;
  const std::size_t tail_bytes = std::min(file.size(), max_tail_bytes);
  const ZipRecord tail(file, file.size() - tail_bytes, tail_bytes);
  const std::size_t end = tail.get_bytes().rfind("PK\5\6");
  if (end == std::string_view::npos)
    throw_file_error(file.get_path(), "it is not a ZIP archive, or is truncated; copy or export it again");
  if (end < locator_bytes || tail.get_text(end - locator_bytes, 4) != "PK\6\7")
    return {file, tail.get_number(end + 16, 4), tail.get_number(end + 12, 4)};
  const ZipRecord zip64_end(file, tail.get_number(end - locator_bytes + 8, 8), 56);
  zip64_end.require_signature(0, "PK\6\6");
  return {file, zip64_end.get_number(48, 8), zip64_end.get_number(40, 8)};
}

/// Replaces the saturated fields of `entry` by those of the ZIP64 block among the extra fields in [begin, end).
void apply_zip64_fields(const ZipRecord& directory, std::size_t begin, std::size_t end, ZipArchive::Entry& entry) {
  while (begin + 4 <= end && directory.get_number(begin, 2) != 1) begin += 4 + directory.get_number(begin + 2, 2);
  if (begin + 4 > end) return;
  std::size_t offset = begin + 4;
  for (std::size_t* field : {&entry.size, &entry.compressed_size, &entry.header_offset}) {
    if (*field != UINT32_MAX) continue;
    *field = directory.get_number(offset, 8);
    offset += 8;
  }
}

class Inflater {
 public:
  Inflater() {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Returns false if the data is corrupt.
  bool inflate_chunk(std::string_view chunk, const std::function<void(std::string_view)>& consume) {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(chunk.data()));
    stream_.avail_in = chunk.size();
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(output_.get());
      stream_.avail_out = zip_chunk_bytes;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) return false;
      consume({output_.get(), zip_chunk_bytes - stream_.avail_out});
    } while (stream_.avail_out == 0);
    return true;
  }

 private:
  z_stream stream_{};
  std::unique_ptr<char[]> output_ = std::make_unique_for_overwrite<char[]>(zip_chunk_bytes);
};

}  // namespace

ZipArchive::ZipArchive(const Path& path) : file_(path) {
  constexpr std::size_t header_bytes = 46;
  const ZipRecord directory = read_central_directory(file_);
  for (std::size_t offset = 0; offset < directory.get_bytes().size();) {
    directory.require_signature(offset, "PK\1\2");
    const auto get_field = [&](std::size_t field_offset, std::size_t byte_count) {
      return directory.get_number(offset + field_offset, byte_count);
    };
    Entry entry{.header_offset = get_field(42, 4),
                .compressed_size = get_field(20, 4),
                .size = get_field(24, 4),
                .crc = static_cast<std::uint32_t>(get_field(16, 4)),
                .flags = static_cast<std::uint16_t>(get_field(8, 2)),
                .method = static_cast<std::uint16_t>(get_field(10, 2))};
    std::string name(directory.get_text(offset + header_bytes, get_field(28, 2)));
    const std::size_t extra_begin = offset + header_bytes + name.size(), extra_end = extra_begin + get_field(30, 2);
    apply_zip64_fields(directory, extra_begin, extra_end, entry);
    offset = extra_end + get_field(32, 2);
    // Some Windows programs write backslashes.
    std::ranges::replace(name, '\\', '/');
    if (!name.ends_with('/')) entries_.emplace(std::move(name), entry);
  }
}

void ZipArchive::read_entry(std::string_view name, const std::function<void(std::string_view)>& consume) const {
  const Path path = fmt::format("{}/{}", file_.get_path().string(), name);
  const auto item = entries_.find(name);
  if (item == entries_.end()) throw_file_error(path, "the archive has no such file");
  const Entry& entry = item->second;
  if ((entry.flags & 1) != 0) throw_file_error(path, "it is encrypted; extract the archive, and pass the directory");
  if (entry.method != zip_stored_method && entry.method != zip_deflate_method) {
    throw_file_error(path, fmt::format("its compression method {} is not supported; extract the archive, and pass the "
                                       "directory",
                                       entry.method));
  }
  constexpr std::size_t header_bytes = 30;
  const ZipRecord header(file_, entry.header_offset, header_bytes);
  header.require_signature(0, "PK\3\4");
  const std::size_t data_offset =
      entry.header_offset + header_bytes + header.get_number(26, 2) + header.get_number(28, 2);

  std::size_t size = 0;
  uLong crc = 0;
  const auto check_and_consume = [&](std::string_view chunk) {
    size += chunk.size();
    if (size > entry.size) throw_corrupt_zip(path);
    crc = crc32(crc, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size());
    consume(chunk);
  };
  Inflater inflater;
  for (std::size_t offset = 0; offset < entry.compressed_size; offset += zip_chunk_bytes) {
    const ZipRecord chunk(file_, data_offset + offset, std::min(zip_chunk_bytes, entry.compressed_size - offset));
    if (entry.method == zip_stored_method) {
      check_and_consume(chunk.get_bytes());
    } else if (!inflater.inflate_chunk(chunk.get_bytes(), check_and_consume)) {
      throw_corrupt_zip(path);
    }
  }
  if (size != entry.size || crc != entry.crc) throw_corrupt_zip(path);
}

}  // namespace rayknit::io
