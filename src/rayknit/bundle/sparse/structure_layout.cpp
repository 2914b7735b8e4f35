// The device layout of points and observations, and their upload and download.

#include <algorithm>
#include <numeric>

#include "rayknit/bundle/sparse/structure.h"
#include "rayknit/compute/launch.h"

namespace rayknit::sparse {
namespace {

/// The largest coordinate, in solver units. A point beyond it is treated as at infinity: it is scaled to this distance
/// and fixed.
constexpr double max_coordinate = 1e11;

constexpr int max_slab_size = 1 << 22;
/// Float sums remain accurate over a run of this length.
constexpr int max_run_length = 1024;
/// A GPU needs about this many runs to be fully occupied.
constexpr int gpu_saturation_run_count = 4096;

std::array<Float4, 2> split_position(Vec3d position, bool is_free) {
  const double extent = max(max(abs(position.x), abs(position.y)), abs(position.z));
  if (extent > max_coordinate) position = max_coordinate / extent * position;
  const auto to_float = [](Vec3d v) { return Vec3f{narrow(v.x), narrow(v.y), narrow(v.z)}; };
  const Vec3f rounded = to_float(position);
  const Vec3f remainder = to_float(position - cast<double>(rounded));
  return {{{rounded.x, rounded.y, rounded.z, is_free && extent <= max_coordinate ? 1.f : 0.f},
           {remainder.x, remainder.y, remainder.z, 0}}};
}

Vec3d join_position(const Float4* halves) {
  const auto get_xyz = [](Float4 value) { return Vec3d{value.x, value.y, value.z}; };
  return get_xyz(halves[0]) + get_xyz(halves[1]);
}

int divide_rounding_up(std::size_t count, int divisor) { return static_cast<int>((count + divisor - 1) / divisor); }

}  // namespace

std::size_t Structure::estimate_byte_count(std::size_t point_count, std::size_t observation_count) {
  // A point takes nine Float4 elements and two indices. An observation takes five numbers, plus its record and sort
  // keys while its slab is processed.
  return 152 * point_count + 20 * observation_count + 48 * std::min<std::size_t>(observation_count, max_slab_size);
}

Structure::Structure(const Context& context, const StateBuffers& buffers, const Bundle& bundle,
                     const BundleState& start, const Shard& shard, const AdjustOptions& options, int size,
                     const Normalization& normalization)
    : context_(context),
      buffers_(buffers),
      shard_(shard),
      normalization_(normalization),
      loss_(options.loss),
      loss_scale_(options.loss_scale_px),
      size_(size),
      image_count_(static_cast<int>(bundle.images.size())),
      point_count_(std::size_t{points_per_group} * divide_rounding_up(shard.get_point_count(), points_per_group)),
      constant_(start.points.size(), options.fixed_points),
      positions_{Buffer<Float4>(context, 2 * point_count_), Buffer<Float4>(context, 2 * point_count_)},
      point_vectors_(context, 2 * point_count_),
      factors_(context, 2 * point_count_),
      gradients_(context, point_count_),
      starts_(context, point_count_ + 1),
      anchors_(context, point_count_) {
  for (const std::uint32_t point : bundle.constant_points) constant_[point] = true;
  set_candidate(start.points);
  const std::span observations = shard.get_observations();
  plan_slabs(observations, options.slab_size.value_or(choose_slab_size(observations)));
  allocate_slots(static_cast<int>(observations.size()));
  upload_observations(observations);
}

/// A GPU is fastest with large launches. The CPU is fastest with the smallest size at which an image still fills
/// several packs in a slab.
int Structure::choose_slab_size(std::span<const BundleObservation> observations) const {
  constexpr int min_run_length = 48;
  constexpr std::size_t sample_count = 4;
  int size = context_.on_gpu() ? max_slab_size : 1 << 15;
  const auto has_long_runs = [&] {
    std::size_t run_count = 0;
    for (std::size_t sample = 0; sample < sample_count; ++sample) {
      std::vector<char> is_observed(image_count_);
      const std::size_t first = (observations.size() - size) * (2 * sample + 1) / (2 * sample_count);
      for (const BundleObservation& observation : observations.subspan(first, size)) is_observed[observation.image] = 1;
      run_count += std::ranges::count(is_observed, 1);
    }
    return min_run_length * run_count <= sample_count * size;
  };
  // Each slab also has a counter for every image.
  while (size < std::ssize(observations) && size < min(min_run_length * image_count_, max_slab_size) &&
         (size < 4 * image_count_ || !has_long_runs())) {
    size *= 2;
  }
  return size;
}

void Structure::set_candidate(const Array<Vec3d>& points) {
  const std::size_t first = shard_.get_first_point();
  context_.backend().upload_from(positions_.at(buffers_.candidate).data(), shard_.get_point_count(), 2 * sizeof(Float4),
                                 [&](std::size_t begin, std::size_t end, void* memory) {
                                   auto* destination = static_cast<std::array<Float4, 2>*>(memory);
                                   for (std::size_t i = first + begin; i < first + end; ++i) {
                                     *destination++ = split_position(normalization_(points[i]), !constant_[i]);
                                   }
                                 });
}

void Structure::plan_slabs(std::span<const BundleObservation> observations, int slab_size) {
  const int count = static_cast<int>(observations.size());
  const int even_size = divide_rounding_up(count, divide_rounding_up(count, slab_size));
  for (int first = 0, point = 0; first < count;) {
    const std::size_t last = std::min<std::size_t>(std::size_t{1} * first + even_size, count) - 1;
    int end_point = points_per_group * divide_rounding_up(observations[last].point + 1, points_per_group);
    const auto end =
        std::ranges::lower_bound(observations, static_cast<std::uint32_t>(end_point), {}, &BundleObservation::point);
    if (end == observations.end()) end_point = static_cast<int>(point_count_);
    const int observation_count = static_cast<int>(end - observations.begin()) - first;
    slabs_.push_back({.first_point = point,
                      .group_count = (end_point - point) / points_per_group,
                      .first_observation = first,
                      .observation_count = observation_count,
                      .first_slot = first + max_lane_count * static_cast<int>(slabs_.size()),
                      .first_run = 0,
                      .run_count = 0});
    first += observation_count;
    point = end_point;
  }
}

void Structure::allocate_slots(int observation_count) {
  order_ = Buffer<std::int32_t>(context_, observation_count);
  points_ = {context_, observation_count + max_lane_count * slabs_.size()};
  x_ = {context_, points_.size()};
  y_ = {context_, points_.size()};
  if (loss_ != Loss::squared) weights_ = {context_, points_.size()};
  const int max_observation_count = std::ranges::max(slabs_, {}, &Slab::observation_count).observation_count;
  if (!context_.on_gpu() && max_observation_count <= 2 * max_cached_slab_size) {
    worker_count_ = std::min<std::size_t>(slabs_.size(), context_.threads().count());
  }
  records_ = {context_, worker_count_ * 2 * (max_observation_count + max_lane_count)};
}

void Structure::upload_observations(std::span<const BundleObservation> observations) {
  const Buffer<std::int32_t> image_starts(context_, slabs_.size() * (image_count_ + 1));
  for_each_slab([&](const Slab& slab, Float4* records) {
    const std::span local = observations.subspan(slab.first_observation, slab.observation_count);
    context_.backend().upload_from(
        records, local.size(), sizeof(PackedObservation), [&](std::size_t begin, std::size_t end, void* memory) {
          auto* destination = static_cast<PackedObservation*>(memory);
          for (const BundleObservation& observation : local.subspan(begin, end - begin)) {
            *destination++ = {static_cast<std::int32_t>(observation.image),
                              static_cast<std::int32_t>(observation.point), static_cast<float>(observation.pixel.x),
                              static_cast<float>(observation.pixel.y)};
          }
        });
    const auto* packed_observations = reinterpret_cast<const PackedObservation*>(records);
    const int slot = slab.first_slot;
    context_.backend().order_by_key(reinterpret_cast<const std::int32_t*>(records), 4, slab.observation_count,
                                    image_count_, points_.data() + slot,
                                    image_starts.data() + (&slab - slabs_.data()) * (image_count_ + 1));
    launch_warps(context_, divide_rounding_up(slab.observation_count + max_lane_count, FillSlots::slots_per_item),
                 FillSlots{.packed_observations = packed_observations,
                           .count = slab.observation_count,
                           .points = points_.data() + slot,
                           .x = x_.data() + slot,
                           .y = y_.data() + slot,
                           .order = order_.data() + slab.first_observation});
    launch_warps(context_, slab.group_count,
                 FindTracks{.packed_observations = packed_observations,
                            .count = slab.observation_count,
                            .first_point = slab.first_point,
                            .first_observation = slab.first_observation,
                            .starts = starts_.data(),
                            .anchors = anchors_.data()});
  });
  const auto count = static_cast<std::int32_t>(observations.size());
  starts_.upload({&count, 1}, point_count_);
  plan_runs(image_starts.download_first(image_starts.size()));
}

void Structure::plan_runs(const Array<std::int32_t>& image_starts) {
  const int warp_run_length =
      gpu_warp_size * divide_rounding_up(slabs_.front().observation_count, gpu_saturation_run_count * gpu_warp_size);
  const int length = context_.on_gpu() ? min(warp_run_length, max_run_length) : max_run_length;
  std::vector<ObservationRun> runs;
  std::vector<std::int32_t> first_rows(image_count_ + 1);
  const std::int32_t* starts = image_starts.data();
  for (Slab& slab : slabs_) {
    slab.first_run = static_cast<int>(runs.size());
    for (int image = 0; image < image_count_; ++image) {
      const int end = slab.first_slot + starts[image + 1];
      for (int begin = slab.first_slot + starts[image]; begin < end; begin += length) {
        runs.push_back(
            {.image = image, .begin = begin, .end = min(begin + length, end), .row = first_rows[image + 1]++});
      }
    }
    slab.run_count = static_cast<int>(runs.size()) - slab.first_run;
    starts += image_count_ + 1;
  }
  std::partial_sum(first_rows.begin(), first_rows.end(), first_rows.begin());
  for (ObservationRun& run : runs) run.row += first_rows[run.image];
  runs_ = {context_, runs};
  first_rows_ = {context_, first_rows};
  const std::size_t width = ImageSums(size_).width;
  run_sums_ = {context_, runs.size() * width};
  image_sums_ = {context_, image_count_ * width};
}

Array<std::int32_t> Structure::download_slots() const {
  Array<std::int32_t> slots = order_.download_first(order_.size());
  for (const Slab& slab : slabs_) {
    for (std::int32_t& slot : std::span(slots).subspan(slab.first_observation, slab.observation_count))
      slot += slab.first_slot;
  }
  return slots;
}

void Structure::download_into(Array<Vec3d>& points) const {
  const std::span local = std::span(points).subspan(shard_.get_first_point(), shard_.get_point_count());
  const Array<Float4> positions = positions_.at(buffers_.base).download_first(2 * local.size());
  context_.threads().for_each_chunk(local.size(), fill_chunk_size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const Vec3d start = join_position(split_position(normalization_(local[i]), /*is_free=*/true).data());
      local[i] = local[i] + normalization_.unit * (join_position(&positions[2 * i]) - start);
    }
  });
  shard_.exchange_points(points);
}

}  // namespace rayknit::sparse
