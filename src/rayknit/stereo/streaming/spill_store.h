#pragma once

#include <map>

#include "rayknit/stereo/streaming/shared_blob.h"

namespace rayknit::mvs {

/// Device memory whose concatenated parts are one blob.
using DeviceParts = std::vector<std::span<std::byte>>;

/// A copy of a blob outside the device.
struct SpilledBlob {
  /// If null, the copy is in the blob store.
  std::shared_ptr<Array<std::byte>> host_bytes = {};
  /// The copy is complete once this has finished.
  TransferJob writing = {};
};

/// Identifies a blob in a blob store.
struct BlobName {
  std::string key;
  int index;

  auto operator<=>(const BlobName&) const = default;
};

/// Moves blobs between the device and host memory or a blob store, on background threads. The device memory of a
/// transfer must stay allocated until its job has finished.
class SpillStore {
 public:
  /// It allocates at most `host_capacity` bytes for blobs.
  SpillStore(const Context& context, std::shared_ptr<BlobStore> blob_store, std::size_t host_capacity);

  /// Returns the host memory of the threads' buffers.
  static std::size_t get_buffer_bytes(const Context& context);

  /// Copies `parts`, once `written` has occurred, to host memory if that has capacity, and otherwise to the blob store.
  [[nodiscard]] SpilledBlob spill(const BlobName& name, const DeviceParts& parts, const DeviceEvent& written);
  /// Copies `parts` to the blob store once `written` has occurred.
  [[nodiscard]] TransferJob persist(const BlobName& name, const DeviceParts& parts, const DeviceEvent& written);
  /// Copies a blob from host memory to the blob store.
  [[nodiscard]] TransferJob persist(const BlobName& name, const SpilledBlob& blob);
  /// Copies `source` into `parts` once `unused` has occurred.
  [[nodiscard]] TransferJob restore(const SharedBlob& source, const DeviceParts& parts, const DeviceEvent& unused);

  [[nodiscard]] SharedBlob share(const BlobName& name, const SpilledBlob& blob, std::size_t size) const;
  /// Keeps the host memory of `blob` for reuse, which saves its page faults. No SharedBlob may be read afterwards.
  void recycle(SpilledBlob blob);
  /// Sets how much more host memory it may allocate.
  void set_available_host_bytes(std::size_t bytes) { available_host_bytes_ = bytes; }
  /// Frees the host memory that recycle() has kept.
  void release_unused_memory();

 private:
  /// Returns null if the capacity is exhausted.
  std::shared_ptr<Array<std::byte>> allocate_host_bytes(std::size_t size);
  void release_largest_unused();

  std::shared_ptr<BlobStore> blob_store_;
  std::size_t available_host_bytes_;
  std::multimap<std::size_t, std::shared_ptr<Array<std::byte>>> unused_by_size_;
  TransferPool pool_;
};

}  // namespace rayknit::mvs
