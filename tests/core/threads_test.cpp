#include "rayknit/core/threads.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "support/files.h"

namespace rayknit {
namespace {

TEST(Threads, ChunksCoverEachItemOnce) {
  std::vector<std::atomic<int>> visits(1003);
  Threads(7).for_each_chunk(visits.size(), 10, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) ++visits[i];
  });
  EXPECT_EQ(std::ranges::count_if(visits, [](const std::atomic<int>& count) { return count == 1; }), 1003);
}

TEST(Threads, PropagateAnException) {
  const auto fail_once = [](std::size_t i) {
    if (i == 57) throw InputError("item 57");
  };
  EXPECT_THAT([&] { Threads(3).for_each(100, fail_once); }, throws_input_error("item 57", "57"));
}

}  // namespace
}  // namespace rayknit
