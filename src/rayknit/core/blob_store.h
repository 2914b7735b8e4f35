#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "rayknit/core/array.h"

namespace rayknit {

/// Stores byte blobs, each identified by a key and an index. A blob is written atomically: it is either complete or
/// absent. Several threads may access different blobs concurrently.
class BlobStore {
 public:
  BlobStore() = default;
  BlobStore(const BlobStore&) = delete;
  BlobStore& operator=(const BlobStore&) = delete;
  virtual ~BlobStore() = default;

  virtual void put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) = 0;
  /// Returns the blob's size in bytes, or nullopt if it does not exist.
  [[nodiscard]] virtual std::optional<std::size_t> get_size(const std::string& key, std::size_t index) const = 0;
  /// Reads the first bytes.size() bytes of a blob, which must exist.
  virtual void get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const = 0;
  /// Removes all blobs with this key.
  virtual void erase(const std::string& key) = 0;

  using ChunkWriter = std::function<void(std::size_t offset, std::span<const std::byte> chunk)>;
  /// Stores a blob of `size` bytes, all of which `write_chunks` must pass to its argument.
  virtual void put_chunks(const std::string& key, std::size_t index, std::size_t size,
                          const std::function<void(const ChunkWriter&)>& write_chunks);
  /// Reads the bytes at `offset` of a blob that must exist and have `size` bytes.
  virtual void get_range(const std::string& key, std::size_t index, std::size_t size, std::size_t offset,
                         std::span<std::byte> bytes) const;

  [[nodiscard]] bool contains(const std::string& key, std::size_t index) const {
    return get_size(key, index).has_value();
  }

  void put_values(const std::string& key, std::size_t index, const auto& values) {
    put(key, index, std::as_bytes(std::span(values)));
  }
  /// Returns an empty array if the blob does not exist.
  template <class T>
  [[nodiscard]] Array<T> get_values(const std::string& key, std::size_t index) const {
    Array<T> values(get_size(key, index).value_or(0) / sizeof(T));
    if (!values.empty()) get(key, index, std::as_writable_bytes(std::span(values)));
    return values;
  }
};

/// A BlobStore in host memory.
class MemoryBlobStore final : public BlobStore {
 public:
  void put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) override;
  [[nodiscard]] std::optional<std::size_t> get_size(const std::string& key, std::size_t index) const override;
  void get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const override;
  void erase(const std::string& key) override;
  void get_range(const std::string& key, std::size_t index, std::size_t size, std::size_t offset,
                 std::span<std::byte> bytes) const override;

 private:
  [[nodiscard]] const Array<std::byte>* find_blob(const std::string& key, std::size_t index) const;

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::size_t>, Array<std::byte>> blobs_;
};

}  // namespace rayknit
