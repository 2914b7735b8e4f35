#include "rayknit/bundle/anchored/solver.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rayknit/bundle/cholesky/cholesky.h"
#include "rayknit/compute/launch.h"
#include "rayknit/core/error.h"

namespace rayknit::anchored {
namespace {

// Within these limits, the reduced system fits in one thread block's scratch memory, and the edge lists can be
// allocated for the worst case.
constexpr int max_window_node_count = 32;
constexpr int max_window_edge_count = 250'000;
/// Up to this edge count, one thread block builds the graph faster than several, which need one launch per phase.
constexpr int max_single_block_edge_count = 384;

class Solver {
 public:
  Solver(const Context& context, Task task, const AnchoredOptions& options)
      : context_(context),
        options_(options),
        scratch_(context.get_arena()),
        points_(task.points),
        problem_(task.problem),
        layout_(std::move(task.layout)),
        build_(task.build),
        pair_terms_(task.pair_terms),
        curvatures_(task.curvatures),
        gradients_(task.gradients),
        edge_count_(static_cast<int>(build_.hosts.shape[0])),
        nodes_(layout_.upload(scratch_)) {
    if (!options.free_disparities.mask.empty()) problem_.free_mask = scratch_.upload(options.free_disparities.mask);
    if (task.updates_disparities_once && options.iterations > 1 && updates_disparities()) {
      const auto pixel_count = static_cast<std::size_t>(problem_.pixel_count);
      problem_.clamped_cells = {scratch_.allocate<float>(build_.host_limit * pixel_count), problem_.pixel_count, 1};
    }
  }

  Solution run() {
    const bool is_window = nodes_.count <= max_window_node_count && edge_count_ <= max_window_edge_count &&
                           problem_.prior_scale_shift.data == nullptr && !problem_.has_pose_scales;
    if (const SolverStatus status = is_window ? plan_window() : plan_sparse_system(); status != SolverStatus::ok)
      return {{}, status};
    updates_ = scratch_.allocate<NodeUpdate>(nodes_.count);
    const int step_count = options_.iterations;
    result_ = static_cast<SolverResult*>(context_.backend().acquire_result_buffer(
        sizeof(SolverResult) + (step_count + 1) * sizeof(SolverResult::Iteration)));
    if (curvatures_.data != nullptr)
      launch_chunk_kernel<FreeIntrinsics::none>(LinearizeDisparities{problem_, build_.graph, curvatures_, gradients_});
    for (int iteration = 0; iteration < step_count; ++iteration) {
      if (options_.reports_progress) context_.report_progress("adjust", static_cast<double>(iteration) / step_count);
      run_iteration(iteration);
    }
    if (options_.final_cost) launch_chunks<Linearize>(Nodes{}, sums_, 0);
    if (options_.final_cost || step_count == 0) update_nodes(Nodes{}, step_count);
    context_.backend().wait_for_flag(&result_->is_complete);
    return make_solution();
  }

 private:
  /// Allocates the memory for the first phase. All zero-initialized arrays share one allocation, which starts with
  /// `extra_double_count` doubles; returns their address.
  double* prepare_graph(std::size_t extra_double_count) {
    const int max_strip_count = edge_count_ + build_.free_frame_count;
    build_.nodes = nodes_;
    // A warp takes as long as its longest probe sequence, so a small table gets a very low load factor.
    build_.entry_count = (edge_count_ + max_strip_count) / 4 * 5 + 16 * std::min(max_strip_count + 1, 2048);
    const std::size_t table_bytes = sizeof(BuildGraph::HashEntry) * build_.entry_count;
    const std::size_t bitmap_bytes = sizeof(unsigned) * (std::max(build_.host_limit, build_.patch_limit) / 32 + 1);
    auto* zeroed_memory = scratch_.allocate_zeroed<std::byte>(extra_double_count * sizeof(double) + table_bytes +
                                                              sizeof(Graph::Counts) + bitmap_bytes);
    build_.entries = reinterpret_cast<BuildGraph::HashEntry*>(zeroed_memory + extra_double_count * sizeof(double));
    build_.graph.counts = reinterpret_cast<Graph::Counts*>(build_.entries + build_.entry_count);
    build_.bitmap = reinterpret_cast<unsigned*>(build_.graph.counts + 1);
    build_.edge_entries = scratch_.allocate<int>(edge_count_);
    build_.inserted_links = scratch_.allocate<BuildGraph::InsertedLink>(edge_count_);
    build_.graph.next_edges = scratch_.allocate<int>(edge_count_);
    build_.graph.strips = scratch_.allocate<Strip>(max_strip_count);
    return reinterpret_cast<double*>(zeroed_memory);
  }

  void prepare_links(std::size_t link_count) {
    build_.unsorted_links = scratch_.allocate<Link>(link_count);
    build_.graph.links = scratch_.allocate<Link>(link_count);
    build_.graph.first_edges = scratch_.allocate<int>(link_count * build_.get_lists_per_link());
  }

  void build_graph(int first_phase, int end_phase) {
    const int stride = edge_count_ <= max_single_block_edge_count ? BuildGraph::phase_count : 1;
    for (build_.first_phase = first_phase; build_.first_phase < end_phase; build_.first_phase += stride) {
      build_.end_phase = std::min(build_.first_phase + stride, end_phase);
      launch_thread_blocks(
          context_, stride > 1 ? 1 : compute_thread_block_count<BuildGraph>(std::min(edge_count_, 1 << 19)), 0, build_);
    }
  }

  SolverStatus plan_window() {
    sums_ = {.index = cholesky::TileIndex::make_dense(node_size * nodes_.count),
             .planes = nullptr,
             .copy_count = context_.on_gpu() ? 1 : context_.threads().count(),
             .locks = nullptr};
    sums_.planes = prepare_graph(2 * sums_.get_plane_size() * sums_.copy_count);
    prepare_links(edge_count_);
    build_graph(0, BuildGraph::phase_count);
    slot_count_ = nodes_.count + 1;
    // Each pose's slot has a slot for the focal length, even if that is fixed.
    if (nodes_.frame_focal_nodes != nullptr) slot_count_ = 2 * (nodes_.pose_count + 1);
    // This is an estimate for a typical tracker's graph. If there are more strips, each thread block processes several.
    strip_count_ =
        points_ == PointType::pixels ? std::min(edge_count_ / 4 + 4, 40) : std::min(edge_count_ / 64 + 4, 128);
    return SolverStatus::ok;
  }

  template <class T>
  [[nodiscard]] std::vector<T> download(const T* source, std::size_t count) const {
    std::vector<T> values(count);
    context_.backend().download(values.data(), source, count * sizeof(T));
    return values;
  }

  SolverStatus plan_sparse_system() {
    prepare_graph(0);
    build_graph(0, 1);
    const Graph::Counts counts = download(build_.graph.counts, 1).front();
    if (counts.status != 0) return static_cast<SolverStatus>(counts.status);
    prepare_links(counts.link_count);
    build_graph(1, BuildGraph::phase_count);
    const std::vector<Strip> strips = download(build_.graph.strips, counts.strip_count);
    const cholesky::TilePattern pattern =
        layout_.reorder_nodes(strips, download(build_.graph.links, counts.link_count), options_.free_disparities,
                              problem_.prior_scale_shift.data != nullptr ? PriorMode::free : PriorMode::fixed);
    if (std::isinf(pattern.multiplication_count) ||
        3 * sizeof(double) * pattern.get_index().size() > context_.memory()) {
      throw InputError(
          fmt::format("the edges couple too many of the {} free poses for a memory budget of {} MB: "
                      "free fewer poses, or drop edges between distant frames",
                      layout_.get_pose_count(), context_.memory() >> 20));
    }
    nodes_ = layout_.upload(scratch_);
    cholesky_.emplace(context_, scratch_, pattern);
    sums_ = {.index = cholesky_->get_index(), .planes = nullptr, .copy_count = 1, .locks = nullptr};
    sums_.planes = scratch_.allocate_zeroed<double>(2 * sums_.get_plane_size());
    if (!context_.on_gpu()) sums_.locks = scratch_.allocate_zeroed<int>(ExactSums::lock_count * ExactSums::lock_stride);
    strip_count_ = counts.strip_count;
    const int slots_per_frame = nodes_.frame_focal_nodes != nullptr ? 2 : 1;
    for (const Strip& strip : strips) {
      // The host, the shared intrinsics and the prior each have one more slot.
      if (options_.free_disparities.contains(strip.host))
        slot_count_ = std::max(slot_count_, slots_per_frame * (strip.free_target_count + 1) + 2);
    }
    return SolverStatus::ok;
  }

  template <FreeIntrinsics mode, class Kernel>
  void launch_chunk_kernel(const Kernel& kernel) const {
    const int chunk_size = get_chunk_size(points_, context_.on_gpu() ? Processor::gpu : Processor::cpu);
    const std::int64_t chunk_count =
        points_ == PointType::pixels ? (problem_.pixel_count + chunk_size - 1) / chunk_size : 1;
    int slot_count = 0;
    if constexpr (requires { kernel.slot_count; }) slot_count = kernel.slot_count;
    launch_thread_blocks(context_, strip_count_ * chunk_count,
                         ChunkRows<mode>::compute_bytes(chunk_size, get_warps_per_block<Kernel>(context_), slot_count),
                         kernel);
  }

  /// Launches the specialization of a per-chunk kernel that matches this problem.
  template <template <PointType, FreeIntrinsics> class Kernel>
  void launch_chunks(const Nodes& nodes, auto... extra_arguments) const {
    const auto launch_kernel = [&]<PointType points, FreeIntrinsics mode>() {
      launch_chunk_kernel<mode>(Kernel<points, mode>{problem_, build_.graph, nodes, extra_arguments...});
    };
    const auto launch_mode = [&]<FreeIntrinsics mode>() {
      if (points_ == PointType::pixels) return launch_kernel.template operator()<PointType::pixels, mode>();
      launch_kernel.template operator()<PointType::patches, mode>();
    };
    using enum FreeIntrinsics;
    switch (layout_.get_free_intrinsics()) {
      case frame_focals: return launch_kernel.template operator()<PointType::patches, frame_focals>();
      case shared: return launch_mode.template operator()<shared>();
      case focal:
        if (nodes.focal != no_node) return launch_mode.template operator()<focal>();
        [[fallthrough]];
      case none: return launch_mode.template operator()<none>();
    }
  }

  void update_nodes(const Nodes& nodes, int iteration) const {
    const double* solution = cholesky_ ? cholesky_->get_values() + cholesky_->get_index().get_rhs_offset() : nullptr;
    launch_thread_blocks(
        context_, 1,
        cholesky_ ? 0 : UpdateNodes::compute_scratch_bytes(nodes.count, context_.on_gpu() ? 1 : max_lane_count),
        UpdateNodes{.problem = problem_,
                    .graph = build_.graph,
                    .nodes = nodes,
                    .sums = sums_,
                    .solution = solution,
                    .indefinite = cholesky_ ? cholesky_->get_indefinite_flag() : nullptr,
                    .updates = updates_,
                    .result = result_,
                    .iteration = iteration,
                    .is_last = iteration + (options_.final_cost ? 0 : 1) >= options_.iterations});
  }

  [[nodiscard]] bool updates_disparities() const {
    return problem_.free_mask != nullptr || problem_.first_free < problem_.end_free;
  }

  void run_iteration(int iteration) {
    launch_chunks<Linearize>(nodes_, sums_, updates_disparities() ? slot_count_ : 0);
    if (const std::int64_t block_count = AddPairTerms::blocks_per_pair * pair_terms_.first.size(); block_count > 0) {
      launch_thread_blocks(context_, compute_thread_block_count<AddPairTerms>(block_count), 0,
                           AddPairTerms{pair_terms_, nodes_, sums_});
    }
    if (cholesky_) {
      launch_thread_blocks(
          context_, sums_.index.tile_count, 0,
          ApplyDamping{sums_, problem_.relative_damping, problem_.absolute_damping, cholesky_->get_values()});
      cholesky_->solve();
    }
    update_nodes(nodes_, iteration);
    if (updates_disparities()) launch_chunks<BackSubstitute>(nodes_, updates_);
    if (const Field<float>& copy = problem_.clamped_cells; copy.data != nullptr) {
      problem_.cells = copy;
      problem_.disparities = {copy.data, copy.group_stride, copy.point_stride};
    }
  }

  [[nodiscard]] Solution make_solution() const {
    Solution solution{.summary = {.trace = {}, .failed_step = {}, .active_frames = result_->counts.strip_count},
                      .status = static_cast<SolverStatus>(result_->counts.status)};
    AnchoredSummary& summary = solution.summary;
    for (int i = 0; i < options_.iterations + (options_.final_cost ? 1 : 0); ++i) {
      const SolverResult::Iteration& result = result_->get_iterations()[i];
      summary.trace.push_back({result.cost, std::llround(result.observation_count)});
      if (result.failed == 0 || summary.failed_step) continue;
      summary.failed_step = i;
      if (!problem_.droid_quirks) break;
    }
    return solution;
  }

  const Context& context_;
  const AnchoredOptions& options_;
  Scratch scratch_;
  PointType points_;
  Problem problem_;
  NodeLayout layout_;
  BuildGraph build_;
  PairTerms pair_terms_;
  Field<float> curvatures_;
  Field<float> gradients_;
  int edge_count_;
  Nodes nodes_;
  ExactSums sums_{};
  std::optional<cholesky::TiledCholesky> cholesky_;
  int strip_count_ = 0;
  int slot_count_ = 0;
  NodeUpdate* updates_ = nullptr;
  SolverResult* result_ = nullptr;
};

}  // namespace

Solution solve(const Context& context, Task task, const AnchoredOptions& options) {
  return Solver(context, std::move(task), options).run();
}

}  // namespace rayknit::anchored
