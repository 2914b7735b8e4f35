#pragma once

#include "rayknit/compute/view.h"

namespace rayknit {

/// The result of a kernel's index check, stored in the result buffer. As a single word, it needs no memory fence.
enum IndexStatus : int { indices_unchecked, indices_valid, indices_invalid };

/// An index array, with the row count and the name of the array that it indexes.
struct IndexRange {
  Indices indices;
  std::int64_t row_count;
  const char* array_name;
};

/// The kernel argument of an IndexGuard. The first warps each check one slice of indices before their own work, so the
/// host need not wait for the kernel to finish.
struct IndexCheck {
  static constexpr int slice_size = 128;

  IndexRange ranges[3];
  /// One IndexStatus for each slice.
  int* statuses;

  [[nodiscard]] HOST_DEVICE int get_item_count() const { return static_cast<int>(ranges[0].indices.shape[0]); }
  [[nodiscard]] HOST_DEVICE int get_slice_count() const { return (get_item_count() + slice_size - 1) / slice_size; }

  [[nodiscard]] HOST_DEVICE bool is_valid(int i) const {
    bool are_all_valid = true;
    for (const IndexRange& range : ranges)
      are_all_valid = is_in_range(range.indices(i), range.row_count) && are_all_valid;
    return are_all_valid;
  }
};

}  // namespace rayknit
