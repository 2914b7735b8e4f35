#include "rayknit/compute/view_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "rayknit/compute/backend.h"
#include "rayknit/core/error.h"

namespace rayknit {

void detail::expect_shape(const char* name, std::span<const std::int64_t> shape,
                          std::span<const std::int64_t> expected) {
  if (!std::ranges::equal(shape, expected, [](auto actual_extent, auto expected_extent) {
        return expected_extent == any_extent || actual_extent == expected_extent;
      })) {
    std::vector<std::string> extent_names;
    for (const std::int64_t extent : expected)
      extent_names.push_back(extent == any_extent ? "any" : std::to_string(extent));
    throw InputError(fmt::format("{} has the shape [{}], and must have [{}]", name, fmt::join(shape, ", "),
                                 fmt::join(extent_names, ", ")));
  }
  expect_at_most(name, std::ranges::max(shape), max_extent, "elements along an axis");
}

void detail::expect_contiguous(const char* name, std::span<const std::int64_t> shape,
                               std::span<const std::int64_t> strides) {
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != stride) {
      throw InputError(fmt::format("{} is not contiguous: pass a copy in row-major order", name));
    }
  }
}

void expect_at_most(const char* name, std::int64_t count, std::int64_t limit, std::string_view unit) {
  if (count > limit) throw InputError(fmt::format("{} has {} {}, and the limit is {}", name, count, unit, limit));
}

std::vector<std::int64_t> download_indices(const Context& context, Indices indices) {
  std::vector<std::int64_t> values(indices.size());
  if (values.empty()) return values;
  const std::int64_t last_offset = indices.strides[0] * (indices.size() - 1);
  const std::int64_t min_offset = std::min<std::int64_t>(last_offset, 0);
  std::vector<std::int64_t> storage(std::abs(last_offset) + 1);
  context.backend().download(storage.data(), indices.data + min_offset, storage.size() * sizeof(std::int64_t));
  for (std::int64_t i = 0; i < indices.size(); ++i) values[i] = storage[i * indices.strides[0] - min_offset];
  return values;
}

void expect_in_range(const Context& context, std::initializer_list<IndexRange> ranges) {
  for (const auto& [indices, row_count, array_name] : ranges) {
    const std::vector<std::int64_t> values = download_indices(context, indices);
    const auto invalid =
        std::ranges::find_if(values, [limit = row_count](std::int64_t i) { return !is_in_range(i, limit); });
    if (invalid != values.end()) {
      throw InputError(fmt::format("{}[{}] is {}, which is out of range: {} has {} rows", indices.name,
                                   invalid - values.begin(), *invalid, array_name, row_count));
    }
  }
}

IndexGuard::IndexGuard(const Context& context, const IndexRange& first, const IndexRange& second,
                       const IndexRange& third)
    : context_(context), check_{{first, second, third}, nullptr} {
  for (const IndexRange& range : check_.ranges) expect_shape(range.indices, {first.indices.size()});
  check_.statuses = static_cast<int*>(context.backend().acquire_result_buffer(sizeof(int) * check_.get_slice_count()));
}

void IndexGuard::wait_and_validate() const {
  const std::span statuses(check_.statuses, check_.get_slice_count());
  for (const int& status : statuses) context_.backend().wait_for_flag(&status);
  if (!std::ranges::contains(statuses, indices_invalid)) return;
  expect_in_range(context_, {check_.ranges[0], check_.ranges[1], check_.ranges[2]});
}

}  // namespace rayknit
