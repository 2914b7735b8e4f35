#pragma once

// Validation of a caller's arrays. Each function throws an InputError that names the array.

#include <span>
#include <string_view>
#include <vector>

#include "rayknit/compute/context.h"
#include "rayknit/compute/index_check.h"

namespace rayknit {

/// Matches any extent in an expected shape.
inline constexpr std::int64_t any_extent = -1;

/// The maximum extent of an axis, since kernels use 32-bit indices.
inline constexpr std::int64_t max_extent = 1 << 29;

namespace detail {
void expect_shape(const char* name, std::span<const std::int64_t> shape, std::span<const std::int64_t> expected);
void expect_contiguous(const char* name, std::span<const std::int64_t> shape, std::span<const std::int64_t> strides);
}  // namespace detail

/// Throws if `count` exceeds `limit`. `unit` is a plural noun for the message.
void expect_at_most(const char* name, std::int64_t count, std::int64_t limit, std::string_view unit);

template <class T, int rank>
void expect_shape(const View<T, rank>& view, const std::int64_t (&expected)[rank]) {
  detail::expect_shape(view.name, view.shape, expected);
}

/// Throws unless the axes from `first_axis` on are contiguous in row-major order.
template <class T, int rank>
void expect_contiguous(const View<T, rank>& view, int first_axis = 0) {
  if (view.size() == 0) return;
  detail::expect_contiguous(view.name, std::span(view.shape).subspan(first_axis),
                            std::span(view.strides).subspan(first_axis));
}

std::vector<std::int64_t> download_indices(const Context& context, Indices indices);

/// Downloads the indices, and throws for the first one that is out of range.
void expect_in_range(const Context& context, std::initializer_list<IndexRange> ranges);

/// Validates three index arrays of equal length inside a kernel, which skips the items with an invalid index.
class IndexGuard {
 public:
  IndexGuard(const Context& context, const IndexRange& first, const IndexRange& second, const IndexRange& third);

  [[nodiscard]] const IndexCheck& get_check() const { return check_; }

  /// Waits for the launched kernel's index check, and throws InputError if an index is invalid.
  void wait_and_validate() const;

 private:
  const Context& context_;
  IndexCheck check_;
};

}  // namespace rayknit
