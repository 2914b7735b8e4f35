#pragma once

#include <memory>
#include <ranges>

#include "rayknit/core/blob_store.h"
#include "rayknit/core/communicator.h"

namespace rayknit::meshing {

enum class Recipients { all, root };

/// The ranks that share a computation, and the blob store through which they pass arrays. All ranks must make the same
/// calls of for_each_rank_values() and gather_values().
struct RankExchange {
  const Communicator* communicator = &Communicator::get_single_process();
  /// It may be null if there is one rank.
  std::shared_ptr<BlobStore> blob_store = {};

  [[nodiscard]] bool has_several_ranks() const { return communicator->size() > 1; }

  /// Returns this rank's part of [0, count). The parts are consecutive in the order of the ranks.
  [[nodiscard]] auto get_local_indices(std::size_t count) const {
    const auto [rank, size] = communicator->get_rank_info();
    return std::views::iota(count * rank / size, count * (rank + 1) / size);
  }

  /// Calls consume(rank, values) with the `local_values` of each rank in ascending order. No two calls of one
  /// computation may have the same `key`.
  template <class T>
  void for_each_rank_values(const std::string& key, const Array<T>& local_values, auto consume,
                            Recipients recipients = Recipients::all) const {
    const auto [local_rank, size] = communicator->get_rank_info();
    if (size > 1) blob_store->put_values(key, local_rank, local_values);
    communicator->barrier();
    if (recipients == Recipients::root && local_rank > 0) return;
    for (int rank = 0; rank < size; ++rank) {
      if (rank == local_rank) {
        consume(rank, local_values);
      } else {
        consume(rank, blob_store->get_values<T>(key, rank));
      }
    }
  }

  /// Returns the concatenation of the ranks' `local_values`.
  template <class T>
  [[nodiscard]] Array<T> gather_values(const std::string& key, const Array<T>& local_values) const {
    Array<T> values;
    for_each_rank_values(key, local_values, [&](int /*rank*/, const Array<T>& part) { values.append_range(part); });
    return values;
  }
};

}  // namespace rayknit::meshing
