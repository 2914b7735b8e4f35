#include "rayknit/bundle/anchored/node_layout.h"

#include <algorithm>
#include <utility>

namespace rayknit::anchored {
namespace {

/// Maximum multiplication count of the factorization. It equals that of a dense matrix of 14,000 poses.
constexpr double max_multiplication_count = 1e14;

using Owner = Nodes::Owner;

FreeIntrinsics select_free_intrinsics(const AnchoredOptions& options) {
  if (options.shared_intrinsics) return FreeIntrinsics::shared;
  if (options.free_focal_lengths) return FreeIntrinsics::frame_focals;
  return options.refine_focal_length ? FreeIntrinsics::focal : FreeIntrinsics::none;
}

}  // namespace

NodeLayout::NodeLayout(int frame_count, const AnchoredOptions& options)
    : frame_count_(frame_count),
      free_intrinsics_(select_free_intrinsics(options)),
      with_focal_(has_intrinsics_node(free_intrinsics_)),
      needs_tables_(!options.free_poses.mask.empty()) {
  const FrameSet& free_poses = options.free_poses;
  const int end = needs_tables_ ? frame_count : static_cast<int>(free_poses.end.value_or(frame_count));
  for (int frame = needs_tables_ ? 0 : static_cast<int>(free_poses.first); frame < end; ++frame) {
    if (!free_poses.contains(frame)) continue;
    owners_.push_back({Owner::pose, frame, pose_count_++});
    end_frame_ = frame + 1;
  }
  if (with_focal_) owners_.push_back({Owner::focal, 0, -1});
  if (!options.free_focal_lengths) return;
  needs_tables_ = true;
  for (int node = 0; node < pose_count_; ++node) {
    const int frame = owners_[node].frame;
    if (options.free_focal_lengths->contains(frame)) owners_.push_back({Owner::frame_focal, frame, -1});
  }
}

void NodeLayout::add_scale_nodes(std::vector<FramePair> pairs) {
  scale_pairs_ = std::move(pairs);
  needs_tables_ = true;
  for (int rank = 0; rank < pose_count_; rank += node_size) owners_.push_back({Owner::scales, 0, rank});
}

std::vector<int> NodeLayout::make_node_table(Owner::Kind kind) const {
  std::vector<int> nodes(frame_count_, no_node);
  for (int node = 0; node < get_node_count(); ++node) {
    if (owners_[node].kind == kind) nodes[owners_[node].frame] = node;
  }
  return nodes;
}

std::vector<int> NodeLayout::make_scale_table() const {
  std::vector<int> scale_nodes(pose_count_ / node_size + 1);
  for (int node = 0; node < get_node_count(); ++node) {
    if (owners_[node].kind == Owner::scales) scale_nodes[owners_[node].rank / node_size] = node;
  }
  std::vector<int> unknowns(frame_count_);
  for (const auto& [kind, frame, rank] : owners_) {
    if (kind == Owner::pose) unknowns[frame] = node_size * scale_nodes[rank / node_size] + rank % node_size;
  }
  return unknowns;
}

void NodeLayout::add_scale_cliques(std::span<const int> pose_nodes, cholesky::Cliques& cliques) const {
  if (scale_pairs_.empty()) return;
  const std::vector<int> scale_unknowns = make_scale_table();
  for (const FramePair& pair : scale_pairs_) {
    for (const int frame : pair) {
      if (pose_nodes[frame] == no_node) continue;
      cliques.add_member(pose_nodes[frame]);
      cliques.add_member(scale_unknowns[frame] / node_size);
    }
    cliques.finish_clique();
  }
}

cholesky::TilePattern NodeLayout::reorder_nodes(std::span<const Strip> strips, std::span<const Link> links,
                                                const FrameSet& free_disparities, PriorMode prior_mode) {
  const bool with_priors = prior_mode == PriorMode::free;
  // The elimination order affects rounding, so it must not depend on the nondeterministic order of the strips.
  std::vector<Strip> sorted(strips.begin(), strips.end());
  std::ranges::sort(sorted, {}, [](const Strip& strip) { return std::pair(strip.host, strip.group); });
  // The focal length is coupled with every node, so it stays last.
  if (with_focal_) owners_.pop_back();
  const std::vector<int> pose_nodes = make_node_table(Owner::pose);
  const std::vector<int> focal_nodes = make_node_table(Owner::frame_focal);

  cholesky::Cliques cliques;
  // The focal length of a frame is coupled with the same nodes as its pose.
  const auto add_clique = [&](std::span<const int> nodes) {
    for (const int node : nodes) {
      cliques.add_member(node);
      const Owner& owner = owners_[node];
      if (owner.kind == Owner::pose && focal_nodes[owner.frame] != no_node)
        cliques.add_member(focal_nodes[owner.frame]);
    }
    cliques.finish_clique();
  };
  std::vector<int> members;
  std::vector<int> previous;
  for (int last_host = -1; const Strip& strip : sorted) {
    if (with_priors && std::exchange(last_host, strip.host) != strip.host) {
      owners_.push_back({Owner::prior, strip.host, -1});
    }
    const int host = pose_nodes[strip.host];
    members.clear();
    for (const Link& link : links.subspan(strip.first_link, strip.link_count)) {
      if (link.slot != 0) members.push_back(pose_nodes[link.target]);
    }
    if (!free_disparities.contains(strip.host)) {
      for (const int target : members) add_clique(std::array{target, host != no_node ? host : target});
      if (host != no_node && focal_nodes[strip.host] != no_node) add_clique({&host, 1});
      continue;
    }
    if (host != no_node) members.push_back(host);
    if (with_priors) members.push_back(get_node_count() - 1);
    // Most strips of one host have the same targets, so repeated cliques are skipped.
    if (members == previous) continue;
    add_clique(members);
    previous.swap(members);
  }
  add_scale_cliques(pose_nodes, cliques);

  const std::vector<int> order =
      cholesky::compute_dissection_order(cliques, get_node_count(), cholesky::tile_side / node_size);
  const std::vector<Owner> unordered = owners_;
  std::vector<int> first_unknown(get_node_count());
  cholesky::Cliques coupled;
  for (int node = 0; node < get_node_count(); ++node) {
    owners_[node] = unordered[order[node]];
    first_unknown[order[node]] = node_size * node;
    if (with_focal_) coupled.add_pair(node_size * node, node_size * get_node_count());
  }
  for (int i = 0; i < cliques.size(); ++i) {
    for (const int node : cliques[i]) coupled.add_member(first_unknown[node]);
    coupled.finish_clique();
  }
  if (with_focal_) owners_.push_back({Owner::focal, 0, -1});
  needs_tables_ = true;
  return {node_size * get_node_count(), coupled, max_multiplication_count};
}

Nodes NodeLayout::upload(Scratch& scratch) const {
  Nodes nodes{.count = get_node_count(),
              .focal = with_focal_ ? get_node_count() - 1 : no_node,
              .first_frame = end_frame_ - pose_count_,
              .pose_count = pose_count_};
  if (!needs_tables_) return nodes;
  nodes.pose_nodes = scratch.upload(make_node_table(Owner::pose));
  nodes.owners = scratch.upload(owners_);
  if (free_intrinsics_ == FreeIntrinsics::frame_focals)
    nodes.frame_focal_nodes = scratch.upload(make_node_table(Owner::frame_focal));
  if (std::ranges::contains(owners_, Owner::prior, &Owner::kind))
    nodes.prior_nodes = scratch.upload(make_node_table(Owner::prior));
  if (!scale_pairs_.empty()) nodes.scale_unknowns = scratch.upload(make_scale_table());
  return nodes;
}

}  // namespace rayknit::anchored
