#pragma once

#include <future>
#include <vector>

#include "rayknit/core/blob_store.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// Stores each blob as the file DIRECTORY/KEY/INDEX, so that other ranks and later runs can read it.
class DirectoryBlobStore final : public BlobStore {
 public:
  /// The first call of put() creates the directory.
  explicit DirectoryBlobStore(Path directory) : directory_(std::move(directory)) {}

  void put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) override;
  [[nodiscard]] std::optional<std::size_t> get_size(const std::string& key, std::size_t index) const override;
  void get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const override;
  /// The files are removed asynchronously, so `key` must not be passed to put() again.
  void erase(const std::string& key) override;
  void put_chunks(const std::string& key, std::size_t index, std::size_t size,
                  const std::function<void(const ChunkWriter&)>& write_chunks) override;
  void get_range(const std::string& key, std::size_t index, std::size_t size, std::size_t offset,
                 std::span<std::byte> bytes) const override;

  /// Returns false if a file is truncated, as after a power loss. Each file ends with the size of its blob.
  [[nodiscard]] bool is_intact() const;
  /// Removes the directory.
  void clear();

 private:
  [[nodiscard]] Path get_blob_path(const std::string& key, std::size_t index) const {
    return directory_ / key / std::to_string(index);
  }

  Path directory_;
  std::vector<std::future<void>> pending_removals_;
};

}  // namespace rayknit::io
