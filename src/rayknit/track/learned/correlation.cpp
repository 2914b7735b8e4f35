#include "rayknit/track/correlation.h"

#include <fmt/format.h>

#include <climits>

#include "rayknit/compute/launch.h"
#include "rayknit/compute/view_checks.h"
#include "rayknit/core/error.h"
#include "rayknit/track/learned/correlation_kernel_args.h"

namespace rayknit::learned {
namespace {

/// Queries with at most this many pixels are patches. Their windows are scattered, so sorting them improves locality.
constexpr int max_patch_pixel_count = 16;

enum class EdgeOrder { original, sorted_for_locality };

/// Returns `count` as a kernel's int. Throws InputError, naming the array `name`, if it is too large.
int to_item_count(const char* name, std::int64_t count) {
  expect_at_most(name, count, INT_MAX / 2, "positions to process");
  return static_cast<int>(count);
}

template <class T, int rank>
void expect_contiguous_shape(const View<T, rank>& output, const std::int64_t (&shape)[rank]) {
  expect_shape(output, shape);
  expect_contiguous(output);
}

template <class T, int rank>
void clear_output(const Context& context, const View<T, rank>& output) {
  expect_contiguous(output);
  context.backend().clear(output.data, output.size() * sizeof(T));
}

template <class Volume, class Windows>
void check_volume(const Volume& volume, const View<const float, 4>& coordinates, int radius, const Windows& windows) {
  const auto [edge_count, height, width, map_height, map_width] = volume.shape;
  expect_shape(volume, volume.shape);
  expect_shape(coordinates, {edge_count, 2, height, width});
  expect_shape(windows, {edge_count, window_side(radius), window_side(radius), height, width});
  to_item_count(volume.name, edge_count * height * width);
}

template <class Images, class Patches>
void check_patches(const Images& images, const View<const float, 3>& coordinates, int radius, const Patches& patches) {
  expect_shape(images, images.shape);
  expect_shape(coordinates, {images.shape[0], any_extent, 2});
  const int side = window_side(radius) + 1;
  expect_shape(patches, {images.shape[0], coordinates.shape[1], images.shape[1], side, side});
}

/// The steps that the forward and the backward pass share: validation, feature selection and packing.
template <class T>
class Correlator {
 public:
  template <class Windows>
  Correlator(const Context& context, const FeatureCorrelation<T>& input, const Windows& windows, EdgeOrder edge_order)
      : context_(context), input_(input), scratch_(context.get_arena()) {
    const auto [batch_count, query_count, channel_count, height, width] = input.queries.shape;
    const std::int64_t edge_count = input.coordinates.shape[1];
    const int side = window_side(input.radius);
    expect_shape(input.queries, input.queries.shape);
    expect_shape(input.maps, {batch_count, any_extent, channel_count, any_extent, any_extent});
    expect_shape(input.coordinates, {batch_count, edge_count, 2, height, width});
    expect_shape(windows, {batch_count, edge_count, side, side, height, width});
    to_item_count(input.coordinates.name, input.coordinates.size() / 2);
    if (is_empty()) return;

    // One zeroed allocation contains the padding, the key counts, the flag and the slot tables of both selections.
    constexpr int key_count = SelectFeatures::key_count;
    constexpr std::size_t padding_size = tensor_cores::zero_padding_bytes / sizeof(int);
    zero_padding_ = scratch_.allocate_zeroed<int>(padding_size + key_count + 3 + query_count + input.maps.shape[1]);
    int* key_starts = zero_padding_ + padding_size;
    int* has_invalid_index = key_starts + key_count;
    int* query_slots = has_invalid_index + 1;
    int* map_slots = query_slots + query_count + 1;
    args_ = {.queries = make_selection(input.queries, input.query_of_edge, query_slots),
             .maps = make_selection(input.maps, input.map_of_edge, map_slots),
             .coordinates = input.coordinates,
             .radius = input.radius,
             .scale = input.scale,
             .has_invalid_index = has_invalid_index,
             .order = nullptr};
    index_status_ = static_cast<int*>(context.backend().acquire_result_buffer(sizeof *index_status_));

    using Phase = SelectFeatures::Phase;
    const bool sorts_edges = edge_order == EdgeOrder::sorted_for_locality && height * width <= max_patch_pixel_count &&
                             edge_count > key_count;
    SelectFeatures kernel{.args = args_,
                          .index_status = index_status_,
                          .starts = key_starts,
                          .ranks = sorts_edges ? scratch_.allocate<int>(edge_count) : nullptr,
                          .order = sorts_edges ? scratch_.allocate<int>(edge_count) : nullptr,
                          .phase = {}};
    const auto run_phase = [&](Phase phase, std::int64_t block_count) {
      kernel.phase = phase;
      launch_thread_blocks(context, block_count, sizeof(int) * SelectFeatures::warp_count * gpu_warp_size, kernel);
    };
    run_phase(Phase::mark, compute_thread_block_count<SelectFeatures>(edge_count));
    run_phase(Phase::sum, SelectFeatures::prefix_sum_count);
    if (sorts_edges) run_phase(Phase::order, compute_thread_block_count<SelectFeatures>(edge_count));
    args_.order = kernel.order;
  }

  [[nodiscard]] bool is_empty() const { return input_.coordinates.size() == 0; }
  [[nodiscard]] const CorrelationArgs& get_args() const { return args_; }
  [[nodiscard]] const void* get_zero_padding() const { return zero_padding_; }

  const Half* pack_for_tensor_cores(const FeatureSelection& selection, const View<const Half, 5>& features) {
    Half* packed = scratch_.allocate<Half>(tensor_cores::get_packed_size(selection, get_batch_count()));
    tensor_cores::pack_features(selection, features, packed, context_.backend().get_stream());
    return packed;
  }

  const float* pack_features(const FeatureSelection& selection, const View<const T, 5>& features) {
    if constexpr (std::same_as<T, float>) {
      // With one frame in each batch, the input may already have the packed layout.
      const std::int64_t* strides = features.strides;
      if (selection.feature_count == 1 && features.shape[2] == selection.channel_count && strides[2] == 1 &&
          strides[4] == selection.channel_count && strides[3] == selection.width * strides[4] &&
          strides[0] == selection.get_slot_offset(1, 0)) {
        return features.data;
      }
    }
    auto* packed = scratch_.allocate<float>(selection.get_slot_offset(get_batch_count(), 0));
    launch_copy(PackFeatures<T>{selection, features, packed});
    return packed;
  }

  void unpack_features(const FeatureSelection& selection, float* packed, const View<T, 5>& features) const {
    launch_copy(UnpackFeatures<T>{selection, features, packed});
  }

  float* allocate_gradients(const FeatureSelection& selection) {
    return scratch_.allocate_zeroed<float>(selection.get_slot_offset(get_batch_count(), 0));
  }

  /// Waits for the index check of SelectFeatures, and throws InputError if an index is out of range.
  void wait_and_validate() const {
    context_.backend().wait_for_flag(index_status_);
    if (*index_status_ == indices_valid) return;
    expect_in_range(context_, {{input_.query_of_edge, input_.queries.shape[1], input_.queries.name},
                               {input_.map_of_edge, input_.maps.shape[1], input_.maps.name}});
  }

 private:
  [[nodiscard]] int get_batch_count() const { return static_cast<int>(input_.queries.shape[0]); }

  template <class Kernel>
  void launch_copy(const Kernel& kernel) const {
    const int chunk_count = (kernel.selection.get_pixel_count() + Kernel::chunk_size - 1) / Kernel::chunk_size;
    launch_warps(context_, get_batch_count() * kernel.selection.capacity * chunk_count, kernel);
  }

  FeatureSelection make_selection(const View<const T, 5>& features, Indices feature_of_edge, int* slot_of_feature) {
    constexpr int alignment = FeatureSelection::channel_alignment;
    const auto [batch_count, feature_count, channel_count, height, width] = features.shape;
    const bool is_indexed = feature_of_edge.data != nullptr;
    if (is_indexed) expect_shape(feature_of_edge, {input_.coordinates.shape[1]});
    if (features.size() == 0) throw InputError(fmt::format("{} is empty", features.name));
    const int capacity = is_indexed ? static_cast<int>(min(feature_count, feature_of_edge.size())) : 1;
    to_item_count(features.name, batch_count * capacity * height * width);
    return {.feature_of_edge = feature_of_edge,
            .feature_count = static_cast<int>(feature_count),
            .capacity = capacity,
            .height = static_cast<int>(height),
            .width = static_cast<int>(width),
            .channel_count = static_cast<int>((channel_count + alignment - 1) / alignment * alignment),
            .slot_of_feature = slot_of_feature,
            .feature_of_slot = scratch_.allocate<int>(capacity)};
  }

  const Context& context_;
  const FeatureCorrelation<T>& input_;
  Scratch scratch_;
  CorrelationArgs args_{};
  int* zero_padding_ = nullptr;
  int* index_status_ = nullptr;
};

}  // namespace
}  // namespace rayknit::learned

namespace rayknit {

int window_side(int radius) {
  if (!is_in_range(radius, max_correlation_radius + 1)) {
    throw InputError(fmt::format("radius is {}, and must be 0 to {}", radius, max_correlation_radius));
  }
  return 2 * radius + 1;
}

template <class T>
void sample_volume(const Context& context, View<const T, 5> volume, View<const float, 4> coordinates, int radius,
                   View<T, 5> windows) {
  learned::check_volume(volume, coordinates, radius, windows);
  expect_contiguous(windows);
  if (volume.size() == 0) return learned::clear_output(context, windows);
  std::int64_t max_offset = 0;
  for (int axis = 1; axis < 5; ++axis) max_offset += (volume.shape[axis] - 1) * std::abs(volume.strides[axis]);
  expect_at_most(volume.name, max_offset, INT_MAX, "elements for an edge");
  const std::int64_t items_per_edge = (volume.shape[1] * volume.shape[2] + gpu_warp_size - 1) / gpu_warp_size;
  launch_warps(context, static_cast<int>(volume.shape[0] * items_per_edge),
               learned::SampleVolume<T>{volume, coordinates, radius, windows});
}

template <class T>
void sample_volume_backward(const Context& context, View<const float, 4> coordinates, int radius,
                            View<const T, 5> window_gradients, View<T, 5> volume_gradients) {
  learned::check_volume(volume_gradients, coordinates, radius, window_gradients);
  learned::clear_output(context, volume_gradients);
  launch_warps(context, static_cast<int>(coordinates.size() / 2),
               learned::SampleVolumeBackward<T>{volume_gradients, coordinates, radius, window_gradients});
}

template <class T>
void patchify(const Context& context, View<const T, 4> images, View<const float, 3> coordinates, int radius,
              View<T, 5> patches) {
  learned::check_patches(images, coordinates, radius, patches);
  expect_contiguous(patches);
  launch_warps(context, learned::to_item_count(coordinates.name, coordinates.size() / 2),
               learned::ExtractPatches<T>{images, coordinates, radius, patches});
}

template <class T>
void patchify_backward(const Context& context, View<const float, 3> coordinates, int radius,
                       View<const T, 5> patch_gradients, View<T, 4> image_gradients) {
  learned::check_patches(image_gradients, coordinates, radius, patch_gradients);
  learned::clear_output(context, image_gradients);
  const std::int64_t plane_count = image_gradients.shape[0] * image_gradients.shape[1];
  launch_warps(context, learned::to_item_count(image_gradients.name, plane_count),
               learned::ExtractPatchesBackward<T>{image_gradients, coordinates, radius, patch_gradients});
}

template <class T>
void correlate(const Context& context, const FeatureCorrelation<T>& correlation, View<T, 6> windows) {
  expect_contiguous(windows);
  learned::Correlator<T> correlator(context, correlation, windows, learned::EdgeOrder::sorted_for_locality);
  if (correlator.is_empty()) return;
  const learned::CorrelationArgs& args = correlator.get_args();
#ifdef RAYKNIT_HAS_CUDA
  if constexpr (std::same_as<T, Half>) {
    if (void* stream = context.backend().get_stream(); context.on_gpu() && learned::tensor_cores::is_supported(args)) {
      const Half* maps = correlator.pack_for_tensor_cores(args.maps, correlation.maps);
      const Half* queries = correlator.pack_for_tensor_cores(args.queries, correlation.queries);
      learned::tensor_cores::correlate(args, queries, maps, correlator.get_zero_padding(), windows, stream);
      return correlator.wait_and_validate();
    }
  }
#endif
  const float* maps = correlator.pack_features(args.maps, correlation.maps);
  const float* queries = correlator.pack_features(args.queries, correlation.queries);
  using Kernel = learned::Correlate<T>;
  launch_thread_blocks(context, correlation.coordinates.size() / 2 / Kernel::warp_count + 1,
                       sizeof(float) * get_warps_per_block<Kernel>(context) * Kernel::get_scratch_size(args.radius),
                       Kernel{args, queries, maps, windows});
  correlator.wait_and_validate();
}

template <class T>
void correlate_backward(const Context& context, const FeatureCorrelation<T>& correlation,
                        View<const float, 6> window_gradients, View<T, 5> query_gradients, View<T, 5> map_gradients) {
  learned::expect_contiguous_shape(query_gradients, correlation.queries.shape);
  learned::expect_contiguous_shape(map_gradients, correlation.maps.shape);
  // The sorted order within a grid cell is not deterministic, and would change the rounding of the sums.
  learned::Correlator<T> correlator(context, correlation, window_gradients, learned::EdgeOrder::original);
  learned::clear_output(context, query_gradients);
  learned::clear_output(context, map_gradients);
  if (correlator.is_empty()) return;
  const learned::CorrelationArgs& args = correlator.get_args();
  using Kernel = learned::CorrelateBackward;
  const Kernel kernel{.args = args,
                      .queries = correlator.pack_features(args.queries, correlation.queries),
                      .maps = correlator.pack_features(args.maps, correlation.maps),
                      .windows = window_gradients,
                      .query_gradients = correlator.allocate_gradients(args.queries),
                      .map_gradients = correlator.allocate_gradients(args.maps)};
  const std::int64_t block_count = context.on_gpu()
                                       ? correlation.coordinates.size() / 2 / Kernel::warp_count + 1
                                       : args.maps.channel_count / learned::FeatureSelection::channel_alignment;
  launch_thread_blocks(context, block_count,
                       sizeof(float) * get_warps_per_block<Kernel>(context) * square(2 * args.radius + 2), kernel);
  correlator.unpack_features(args.queries, kernel.query_gradients, query_gradients);
  correlator.unpack_features(args.maps, kernel.map_gradients, map_gradients);
  correlator.wait_and_validate();
}

#define RAYKNIT_INSTANTIATE(T)                                                                                     \
  template void sample_volume(const Context&, View<const T, 5>, View<const float, 4>, int, View<T, 5>);            \
  template void sample_volume_backward(const Context&, View<const float, 4>, int, View<const T, 5>, View<T, 5>);   \
  template void patchify(const Context&, View<const T, 4>, View<const float, 3>, int, View<T, 5>);                 \
  template void patchify_backward(const Context&, View<const float, 3>, int, View<const T, 5>, View<T, 4>);        \
  template void correlate(const Context&, const FeatureCorrelation<T>&, View<T, 6>);                               \
  template void correlate_backward(const Context&, const FeatureCorrelation<T>&, View<const float, 6>, View<T, 5>, \
                                   View<T, 5>)
RAYKNIT_EACH_FEATURE_TYPE(RAYKNIT_INSTANTIATE);
#undef RAYKNIT_INSTANTIATE

}  // namespace rayknit
