#include "rayknit/estimation/match_voting.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numbers>
#include <vector>

#include "rayknit/compute/scalar.h"

namespace rayknit::estimation {
namespace {

/// The peak is a window of three bins in each dimension: 90 degrees by three octaves. That allows for the differences
/// between the surfaces of a wide-baseline pair.
constexpr int rotation_bin_count = 12;
constexpr int scale_bin_count = 8;
constexpr int vote_bin_count = rotation_bin_count * scale_bin_count;

std::uint8_t compute_vote_bin(const FeatureKeypoint& first, const FeatureKeypoint& second) {
  const float turns = (second.orientation - first.orientation) * (0.5f * std::numbers::inv_pi_v<float>);
  // Each offset centres a bin on zero.
  const int rotation = static_cast<int>(clamp(turns + 2 + 0.5f / rotation_bin_count, 0.f, 4.f) * rotation_bin_count) %
                       rotation_bin_count;
  const float ratio = std::numbers::sqrt2_v<float> * second.scale / first.scale;
  const int octave = (std::bit_cast<std::int32_t>(ratio) >> 23) - 127;
  return rotation * scale_bin_count + clamp(octave + scale_bin_count / 2, 0, scale_bin_count - 1);
}

void for_each_adjacent_bin(int bin, auto body) {
  const int rotation = bin / scale_bin_count, scale = bin % scale_bin_count;
  for (int r = rotation + rotation_bin_count - 1; r <= rotation + rotation_bin_count + 1; ++r) {
    for (int s = max(scale - 1, 0); s <= min(scale + 1, scale_bin_count - 1); ++s)
      body(r % rotation_bin_count * scale_bin_count + s);
  }
}

}  // namespace

int rank_by_similarity_votes(std::span<const FeatureKeypoint> first, std::span<const FeatureKeypoint> second,
                             std::span<const FeatureMatch> matches, std::span<std::int32_t> indices) {
  std::vector<std::uint8_t> bins(matches.size());
  std::array<int, vote_bin_count> votes{}, window_votes{};
  for (const std::int32_t i : indices) {
    bins[i] = compute_vote_bin(first[matches[i].first], second[matches[i].second]);
    ++votes[bins[i]];
  }
  for (int bin = 0; bin < vote_bin_count; ++bin) {
    if (votes[bin] > 0) for_each_adjacent_bin(bin, [&](int centre) { window_votes[centre] += votes[bin]; });
  }
  const auto* peak = std::ranges::max_element(window_votes);
  std::array<bool, vote_bin_count> is_in_peak{};
  for_each_adjacent_bin(static_cast<int>(peak - window_votes.data()), [&](int bin) { is_in_peak[bin] = true; });
  std::ranges::stable_partition(indices, [&](std::int32_t i) { return is_in_peak[bins[i]]; });
  return *peak;
}

}  // namespace rayknit::estimation
