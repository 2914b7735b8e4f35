#pragma once

#include <string>
#include <variant>

#include "rayknit/compute/transfer.h"
#include "rayknit/core/blob_store.h"

namespace rayknit::mvs {

/// Immutable bytes that any thread may read, wherever they are. It shares the ownership of their memory.
class SharedBlob {
 public:
  struct OnDevice {
    std::shared_ptr<const std::byte> bytes;
    /// Follows the kernels that write the bytes.
    DeviceEvent written;
  };
  struct OnHost {
    std::shared_ptr<const Array<std::byte>> bytes;
  };
  struct InBlobStore {
    std::shared_ptr<const BlobStore> blob_store;
    std::string key;
    std::size_t index;
  };
  using Location = std::variant<OnHost, OnDevice, InBlobStore>;

  SharedBlob() = default;
  /// `writing` is the job, if any, that copies the bytes to `location`. Every read waits for it.
  SharedBlob(Location location, std::size_t size, TransferJob writing = {})
      : location_(std::move(location)), size_(size), writing_(std::move(writing)) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  /// Returns the bytes if they are in device memory, and otherwise null.
  [[nodiscard]] const std::byte* find_device_bytes() const;

  /// Copies a range of a blob that is not in device memory.
  void copy_range(std::size_t offset, std::span<std::byte> destination) const;
  /// Returns a range in host memory, which is valid until `channel` or `scratch` is used again. `size` must not exceed
  /// the channel's buffer.
  [[nodiscard]] std::span<const std::byte> read_on_host(TransferChannel& channel, std::size_t offset, std::size_t size,
                                                        Array<std::byte>& scratch) const;
  /// Returns a range in device memory. If the blob is elsewhere, the range is uploaded to `device_scratch`.
  [[nodiscard]] const std::byte* read_on_device(TransferChannel& channel, std::size_t offset, std::size_t size,
                                                std::byte* device_scratch) const;

 private:
  Location location_;
  std::size_t size_ = 0;
  TransferJob writing_;
};

}  // namespace rayknit::mvs
