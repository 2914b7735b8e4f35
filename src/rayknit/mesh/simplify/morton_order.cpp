#include "rayknit/mesh/simplify/morton_order.h"

#include <array>
#include <cmath>

namespace rayknit::meshing {
namespace {

constexpr int morton_digit_bits = 10;
constexpr std::uint32_t max_morton_digit = (1 << morton_digit_bits) - 1;

struct MortonItem {
  std::uint32_t key;
  std::int32_t index;
};

/// Inserts two zero bits after each of the 10 low bits.
std::uint32_t spread_morton_bits(std::uint32_t x) {
  x = (x | x << 16) & 0x030000ff;
  x = (x | x << 8) & 0x0300f00f;
  x = (x | x << 4) & 0x030c30c3;
  return (x | x << 2) & 0x09249249;
}

/// Performs one pass of a radix sort: calls store(rank, item) with each item's rank by the digit at `shift`.
void sort_by_morton_digit(const Threads& threads, const Array<MortonItem>& items, int shift, auto store) {
  const std::size_t chunk_size = max<std::size_t>(items.size() / (2 * threads.count()) + 1, 8192);
  std::vector<std::array<std::uint32_t, max_morton_digit + 1>> ranks(items.size() / chunk_size + 1);
  const auto for_each_item = [&](auto body) {
    threads.for_each_chunk(items.size(), chunk_size, [&](std::size_t begin, std::size_t end) {
      std::uint32_t* chunk_ranks = ranks[begin / chunk_size].data();
      for (std::size_t i = begin; i < end; ++i) body(chunk_ranks[items[i].key >> shift & max_morton_digit]++, items[i]);
    });
  };
  for_each_item([](std::uint32_t /*rank*/, MortonItem /*item*/) {});
  for (std::uint32_t digit = 0, total = 0; digit <= max_morton_digit; ++digit) {
    for (auto& chunk_ranks : ranks) total += std::exchange(chunk_ranks.at(digit), total);
  }
  for_each_item(store);
}

}  // namespace

Array<std::int32_t> compute_morton_order(const Threads& threads, std::size_t count,
                                         const std::function<Vec3f(std::size_t)>& get_point) {
  // The bounds are those of a sample, and the few points outside them are clamped.
  Vec3f lower{INFINITY, INFINITY, INFINITY}, upper = -lower;
  for (std::size_t i = 0; i < count; i += count / 4096 + 1) {
    const Vec3f point = get_point(i);
    lower = {min(lower.x, point.x), min(lower.y, point.y), min(lower.z, point.z)};
    upper = {max(upper.x, point.x), max(upper.y, point.y), max(upper.z, point.z)};
  }
  const float scale = max_morton_digit / max(max(upper.x - lower.x, upper.y - lower.y), upper.z - lower.z);
  const auto quantize = [&](float offset) {
    const float digit = scale * offset;
    return spread_morton_bits(digit > 0 ? static_cast<std::uint32_t>(min<float>(digit, max_morton_digit)) : 0);
  };

  Array<MortonItem> items(count), sorted_items(count);
  threads.for_each_chunk(count, 8192, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const Vec3f offset = get_point(i) - lower;
      items[i] = {quantize(offset.x) | quantize(offset.y) << 1 | quantize(offset.z) << 2, static_cast<std::int32_t>(i)};
    }
  });
  for (const int shift : {0, morton_digit_bits}) {
    sort_by_morton_digit(threads, items, shift,
                         [&](std::uint32_t rank, MortonItem item) { sorted_items[rank] = item; });
    items.swap(sorted_items);
  }
  Array<MortonItem>().swap(sorted_items);
  Array<std::int32_t> order(count);
  sort_by_morton_digit(threads, items, 2 * morton_digit_bits,
                       [&](std::uint32_t rank, MortonItem item) { order[rank] = item.index; });
  return order;
}

}  // namespace rayknit::meshing
