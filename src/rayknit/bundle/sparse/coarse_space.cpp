#include "rayknit/bundle/sparse/coarse_space.h"

#include <algorithm>
#include <array>

#include "rayknit/compute/launch.h"

namespace rayknit::sparse {
namespace {

using ModeDisplacements = std::array<Vec3d, coarse_mode_count>;

/// Returns the displacement of a point at `offset` from an aggregate's center for each of its unknowns.
ModeDisplacements compute_mode_displacements(Vec3d offset) {
  const auto [x, y, z] = offset;
  return {{{0, -z, y}, {z, 0, -x}, {-y, x, 0}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}, offset}};
}

/// Adds the block whose entry (i, j) is row_modes[i] . multiply(column_modes[j]).
void add_mode_products(cholesky::EnvelopeSystem& system, int row_aggregate, int column_aggregate,
                       const ModeDisplacements& row_modes, ModeDisplacements column_modes, auto multiply) {
  for (Vec3d& mode : column_modes) mode = multiply(mode);
  system.add_block(row_aggregate, column_aggregate, [&](int i, int j) { return dot(row_modes[i], column_modes[j]); });
}

Mat3d make_scaled_identity(double value) { return {{value, 0, 0}, {0, value, 0}, {0, 0, value}}; }

}  // namespace

CoarseSpace::CoarseSpace(const Context& context, const BundleState& start, const Bundle& bundle,
                         const BlockLayout& layout, const Motion& motion, Aggregation aggregation)
    : context_(context),
      layout_(layout),
      motion_(motion),
      aggregation_(std::move(aggregation)),
      system_(aggregation_.link_aggregates, aggregation_.get_aggregate_count(), coarse_mode_count),
      aggregate_links_(aggregation_.get_aggregate_count()),
      link_terms_(aggregation_.links.size()),
      centers_(aggregate_links_.size()),
      members_(aggregation_.members.size()),
      first_members_on_device_(context, aggregation_.first_members),
      members_on_device_(context, members_.size()),
      values_on_device_(context, coarse_mode_count * centers_.size()) {
  for (const BundleImage& image : bundle.images) focal_lengths_.push_back(start.cameras[image.camera].paraxial().fx);
  for (int link = 0; link < std::ssize(link_terms_); ++link) {
    for (const int aggregate : aggregation_.link_aggregates[link]) aggregate_links_[aggregate].push_back(link);
  }
}

bool CoarseSpace::is_useful() const {
  // This is half of a dense factorization with the most aggregates.
  constexpr double max_multiplication_count = 5e8;
  return !members_.empty() && system_.get_multiplication_count() < max_multiplication_count;
}

void CoarseSpace::update_members(int aggregate, std::span<const ImageState> images) {
  const int begin = aggregation_.first_members[aggregate], end = aggregation_.first_members[aggregate + 1];
  Vec3d center{0, 0, 0};
  for (int i = begin; i < end; ++i) {
    const int frame = aggregation_.members[i];
    const ImageState& image = images[layout_.members[layout_.first_members[frame]]];
    members_[i] = {frame * layout_.size, image.center - image.lever_arm};
    center = center + 1. / (end - begin) * members_[i].offset;
  }
  for (int i = begin; i < end; ++i) members_[i].offset = members_[i].offset - center;
  centers_[aggregate] = center;
}

void CoarseSpace::update_link(int link, std::span<const ImageState> images) {
  // This keeps V invertible for a point without parallax.
  constexpr double relative_damping = 1e-10;
  const std::span<const int> observers = aggregation_.link_images[link];
  const std::span<const int> aggregates = aggregation_.link_aggregates[link];
  const ImageState& first = images[observers.front()];
  LinkTerms& terms = link_terms_[link];
  terms.position = first.center + transposed(first.camera_from_world) * aggregation_.links[link].position;
  terms.sums.assign(aggregates.size(), Mat3d{});
  Mat3d total{};
  for (const int image : observers) {
    const Vec3d ray = terms.position - images[image].center;
    const double squared_distance = max(dot(ray, ray), 1e-12);
    const Vec3d scaled = -1 / squared_distance * ray;
    const Mat3d term = aggregation_.links[link].weight * square(focal_lengths_[image]) / squared_distance *
                       (make_scaled_identity(1) + Mat3d{ray.x * scaled, ray.y * scaled, ray.z * scaled});
    total = total + term;
    const auto entry = std::ranges::find(aggregates, aggregation_.image_aggregates[image]);
    if (entry != aggregates.end())
      terms.sums[entry - aggregates.begin()] = terms.sums[entry - aggregates.begin()] + term;
  }
  terms.inverse_total = inverse(total + make_scaled_identity(relative_damping * (total.x.x + total.y.y + total.z.z)));
}

/// Moving an aggregate is equivalent to moving the point the opposite way for its images. With the point eliminated,
/// the displacements for the aggregates a and b are coupled by [a = b] V_a - V_a V^-1 V_b.
void CoarseSpace::add_link_terms(int aggregate) {
  for (const int link : aggregate_links_[aggregate]) {
    const std::span<const int> aggregates = aggregation_.link_aggregates[link];
    const LinkTerms& terms = link_terms_[link];
    const Mat3d& own_sum = terms.sums[std::ranges::find(aggregates, aggregate) - aggregates.begin()];
    const Mat3d gain = -1. * own_sum * terms.inverse_total;
    const ModeDisplacements modes = compute_mode_displacements(terms.position - centers_[aggregate]);
    for (std::size_t i = 0; i < aggregates.size(); ++i) {
      const int other = aggregates[i];
      if (!system_.is_stored(aggregate, other)) continue;
      const Mat3d coupling = gain * terms.sums[i] + (other == aggregate ? own_sum : Mat3d{});
      add_mode_products(system_, aggregate, other, modes, compute_mode_displacements(terms.position - centers_[other]),
                        [&](Vec3d displacement) { return coupling * displacement; });
    }
  }
}

/// Adds the damping and the position priors.
void CoarseSpace::add_frame_terms(int aggregate, std::span<const ImageState> images, std::span<const double> damping,
                                  DampingFactors factors) {
  for (int i = aggregation_.first_members[aggregate]; i < aggregation_.first_members[aggregate + 1]; ++i) {
    const double* d = &damping[members_[i].first_row];
    system_.add_block(aggregate, aggregate, [&](int row, int column) { return row == column && row < 3 ? d[row] : 0; });
    // The frame's points move about as far as it does, and their damping is proportional to the trace.
    const double point_damping = factors.points / factors.poses * (d[3] + d[4] + d[5]);
    const ModeDisplacements modes = compute_mode_displacements(members_[i].offset);
    add_mode_products(system_, aggregate, aggregate, modes, modes,
                      [&](Vec3d v) { return Vec3d{d[3] * v.x, d[4] * v.y, d[5] * v.z} + point_damping * v; });
    if (motion_.get_priors().empty()) continue;
    const int frame = aggregation_.members[i];
    for (int j = layout_.first_members[frame]; j < layout_.first_members[frame + 1]; ++j) {
      const int image = layout_.members[j];
      add_mode_products(system_, aggregate, aggregate, modes, modes,
                        [&](Vec3d v) { return motion_.get_priors()[image].multiply_hessian(images[image].center, v); });
    }
  }
}

void CoarseSpace::factorize(std::span<const double> damping, DampingFactors factors) {
  const Threads& threads = context_.threads();
  const Array<ImageState> images = motion_.download_images();
  threads.for_each(centers_.size(), [&](std::size_t i) { update_members(static_cast<int>(i), images); });
  threads.for_each_chunk(link_terms_.size(), 64, [&](std::size_t begin, std::size_t end) {
    for (std::size_t link = begin; link < end; ++link) update_link(static_cast<int>(link), images);
  });
  system_.clear();
  threads.for_each(centers_.size(), [&](std::size_t aggregate) {
    add_link_terms(static_cast<int>(aggregate));
    add_frame_terms(static_cast<int>(aggregate), images, damping, factors);
  });
  system_.factorize();
  members_on_device_.upload(members_);
}

void CoarseSpace::add_correction(const double* r, double* z) {
  const AggregateArrays arrays{first_members_on_device_.data(), members_on_device_.data(), values_on_device_.data()};
  launch_warps(context_, aggregation_.get_aggregate_count(), RestrictResidual{arrays, r});
  Array<double> values = values_on_device_.download_first(values_on_device_.size());
  system_.solve(values);
  values_on_device_.upload(values);
  launch_warps(context_, aggregation_.get_aggregate_count(), AddCoarseStep{arrays, z});
}

}  // namespace rayknit::sparse
