#pragma once

#include "rayknit/core/blob_store.h"
#include "rayknit/core/communicator.h"

namespace rayknit::ortho {

/// The ranks that share the work on a map, and the store through which they exchange its parts.
struct MapRanks {
  const Communicator* communicator = &Communicator::get_single_process();
  /// It may be null for one rank. Its previous blobs are overwritten, and never read.
  BlobStore* blob_store = nullptr;

  /// Returns the concatenation of all ranks' `values`, by rank. All ranks must call it, with the same `key`.
  template <class T>
  [[nodiscard]] Array<T> gather_values(const std::string& key, Array<T> values) const {
    if (communicator->size() == 1) return values;
    blob_store->put_values(key, communicator->get_rank(), values);
    communicator->barrier();
    values.clear();
    for (int rank = 0; rank < communicator->size(); ++rank) values.append_range(blob_store->get_values<T>(key, rank));
    return values;
  }
};

}  // namespace rayknit::ortho
