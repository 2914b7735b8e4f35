#include "rayknit/bundle/sparse/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "rayknit/core/error.h"

namespace rayknit::sparse {
namespace {

bool is_equal_on_all_ranks(const Communicator& communicator, const std::string& text) {
  const double digest = static_cast<std::uint32_t>(std::hash<std::string>{}(text));
  std::array bounds = {digest, -digest};
  communicator.all_reduce_min(bounds);
  return bounds[0] == -bounds[1];
}

}  // namespace

Shard::Shard(const Communicator& communicator, std::size_t total_point_count,
             std::span<const BundleObservation> observations)
    : all_observations_(observations), point_count_(total_point_count) {
  if (communicator.size() == 1) return;
  const auto get_rank_first_point = [&](int rank) -> std::size_t {
    if (rank == 0) return 0;
    if (rank == communicator.size()) return total_point_count;
    return observations[observations.size() * rank / communicator.size()].point;
  };
  const auto find_rank_begin = [&](int rank) {
    return std::ranges::lower_bound(all_observations_, get_rank_first_point(rank), {}, &BundleObservation::point);
  };
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (find_rank_begin(rank) == find_rank_begin(rank + 1)) return;
  }
  ranks_ = &communicator;
  first_point_ = get_rank_first_point(communicator.get_rank());
  point_count_ = get_rank_first_point(communicator.get_rank() + 1) - first_point_;
  local_observations_.assign(find_rank_begin(communicator.get_rank()), find_rank_begin(communicator.get_rank() + 1));
  for (BundleObservation& observation : local_observations_) observation.point -= first_point_;
}

void Shard::all_reduce_sum(Buffer<double>& values, std::size_t count) const {
  if (is_complete()) return;
  Array<double> on_host = values.download_first(count);
  ranks_->all_reduce_sum(on_host);
  values.upload(on_host);
}

void Shard::exchange_points(Array<Vec3d>& points) const {
  if (is_complete()) return;
  // The all-reduce acts as an all-gather, because adding zeros is exact.
  std::ranges::fill(std::span(points).first(first_point_), Vec3d{0, 0, 0});
  std::ranges::fill(std::span(points).subspan(first_point_ + point_count_), Vec3d{0, 0, 0});
  static_assert(sizeof(Vec3d) == 3 * sizeof(double));
  ranks_->all_reduce_sum({reinterpret_cast<double*>(points.data()), 3 * points.size()});
}

bool is_unanimous(const Communicator& communicator, bool vote) {
  double min_vote = vote ? 1 : 0;
  communicator.all_reduce_min({&min_vote, 1});
  return min_vote > 0;
}

void check_ranks_match(const Context& context, const Communicator& communicator, const Bundle& bundle) {
  if (communicator.size() == 1) return;
  const std::string device = context.on_gpu() ? context.backend().get_description() : context.device();
  if (!is_equal_on_all_ranks(communicator, device)) {
    throw InputError(fmt::format(
        "the ranks have different kinds of device, and this one has {}; set `device` to one kind, such as cpu:avx2",
        device));
  }
  const std::string counts = fmt::format("{} images, {} points and {} observations", bundle.images.size(),
                                         bundle.points.size(), bundle.observations.size());
  if (!is_equal_on_all_ranks(communicator, counts)) {
    throw InputError(fmt::format(
        "the ranks have different models, and this one has {}; read the model from a shared directory", counts));
  }
}

}  // namespace rayknit::sparse
