#include "rayknit/core/array.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>

namespace rayknit {
namespace {

TEST(Arrays, LargeArraysAreHugePageAlignedAndZeroed) {
  for (const std::size_t size : {huge_page_bytes, huge_page_bytes + 1, 3 * huge_page_bytes - 1}) {
    Array<char> values(size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(values.data()) % huge_page_bytes, 0);
    EXPECT_EQ(std::ranges::count(values, 0), size);
    std::ranges::fill(values, 1);
  }
}

}  // namespace
}  // namespace rayknit
