#include "rayknit/io/file/directory_blob_store.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "rayknit/core/error.h"
#include "rayknit/io/file/input_file.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit::io {
namespace {

/// The blob's size in bytes, stored after its data.
using BlobTrailer = std::array<std::uint64_t, 1>;

}  // namespace

void DirectoryBlobStore::put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) {
  put_chunks(key, index, bytes.size(), [&](const ChunkWriter& write_chunk) { write_chunk(0, bytes); });
}

void DirectoryBlobStore::put_chunks(const std::string& key, std::size_t index, std::size_t size,
                                    const std::function<void(const ChunkWriter&)>& write_chunks) {
  const BlobTrailer trailer = {size};
  OutputFile file(get_blob_path(key, index));
  write_chunks([&](std::size_t offset, std::span<const std::byte> chunk) { file.write_at(offset, chunk); });
  file.write_at(size, std::as_bytes(std::span(trailer)));
  file.commit();
}

std::optional<std::size_t> DirectoryBlobStore::get_size(const std::string& key, std::size_t index) const {
  std::error_code error;
  const std::size_t size = file_size(get_blob_path(key, index), error);
  return error || size < sizeof(BlobTrailer) ? std::nullopt : std::optional(size - sizeof(BlobTrailer));
}

void DirectoryBlobStore::get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const {
  get_range(key, index, bytes.size(), 0, bytes);
}

void DirectoryBlobStore::get_range(const std::string& key, std::size_t index, std::size_t size, std::size_t offset,
                                   std::span<std::byte> bytes) const {
  try {
    const InputFile file(get_blob_path(key, index));
    if (file.size() == size + sizeof(BlobTrailer)) return file.read_at(offset, bytes);
  } catch (const InputError&) {
    // Reported below, with a hint.
  }
  throw Error(fmt::format(
      "{}: it is missing or corrupt. All ranks must share one output directory; if they do, remove {} and run again",
      get_blob_path(key, index).string(), directory_.string()));
}

void DirectoryBlobStore::erase(const std::string& key) {
  pending_removals_.push_back(std::async(std::launch::async, [path = directory_ / key] {
    // On Linux this lowers the priority of the calling thread only, so the removal delays no rank at a barrier.
    setpriority(PRIO_PROCESS, 0, 10);
    std::error_code ignored_error;  // clear() removes any remaining files.
    remove_all(path, ignored_error);
  }));
}

bool DirectoryBlobStore::is_intact() const {
  return std::ranges::all_of(std::filesystem::recursive_directory_iterator(directory_), [](const auto& entry) {
    if (entry.is_directory() || is_partial_file(entry)) return true;
    const InputFile file(entry);
    BlobTrailer trailer{};
    if (file.size() < sizeof trailer) return false;
    file.read_at(file.size() - sizeof trailer, std::as_writable_bytes(std::span(trailer)));
    return trailer[0] == file.size() - sizeof trailer;
  });
}

void DirectoryBlobStore::clear() {
  pending_removals_.clear();
  // The rename is atomic, so an interrupted removal leaves no partial store for a later run to resume from.
  const Path renamed_directory = directory_.string() + "-old";
  std::error_code ignored_error;  // The directory may not exist.
  rename(directory_, renamed_directory, ignored_error);
  remove_all(renamed_directory);
}

}  // namespace rayknit::io
