// Stereo whose state is in a blob store, and view sets that are too large for an exhaustive search.

#include <atomic>
#include <numeric>

#include "rayknit/core/noise.h"
#include "rayknit/stereo/depth_view_reader.h"
#include "rayknit/stereo/fuse.h"
#include "rayknit/stereo/fusion/fused_cloud.h"
#include "rayknit/stereo/fusion/map_exporter.h"
#include "rayknit/stereo/streamed_stereo.h"
#include "rayknit/stereo/streaming/for_each_batch.h"
#include "rayknit/stereo/streaming/image_cache.h"
#include "rayknit/stereo/streaming/memory_plan.h"
#include "rayknit/stereo/view_selection/nearby_views.h"
#include "support/files.h"
#include "support/scenes.h"

namespace rayknit::mvs {
namespace {

/// Throws from put() once `remaining_put_count` blobs have been written.
class FailingBlobStore final : public BlobStore {
 public:
  void put(const std::string& key, std::size_t index, std::span<const std::byte> bytes) override {
    if (remaining_put_count-- <= 0) throw Error("full");
    blobs_.put(key, index, bytes);
  }
  [[nodiscard]] std::optional<std::size_t> get_size(const std::string& key, std::size_t index) const override {
    return blobs_.get_size(key, index);
  }
  void get(const std::string& key, std::size_t index, std::span<std::byte> bytes) const override {
    blobs_.get(key, index, bytes);
  }
  void erase(const std::string& key) override { blobs_.erase(key); }

  std::atomic<int> remaining_put_count = 0;

 private:
  MemoryBlobStore blobs_;
};

using ResumedStereo = DeviceTest;
RUN_ON(ResumedStereo, get_backend_devices());

TEST_P(ResumedStereo, RepeatedlyInterruptedRunsGiveTheUninterruptedResult) {
  const SyntheticScene scene = render_small_scene(7, 131, 99);
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (StereoView& view : views) view.sources.resize(2);
  const std::vector<DepthMap> expected = stereo(get_context(), views, scene.photos).maps.download(false);

  // Bit 0 makes the even runs streamed, and bit 1 the odd runs. With bit 2, they keep images in memory.
  for (const int streamed_run_bits : {0b000, 0b011, 0b101}) {
    const auto blob_store = std::make_shared<FailingBlobStore>();
    int failure_count = 0;
    for (;; ++failure_count) {
      ASSERT_LT(failure_count, 100) << "the runs make no progress";
      Storage storage{.blob_store = blob_store, .checkpoint_seconds = 0};
      if ((streamed_run_bits >> failure_count % 2 & 1) != 0) storage.max_batch_pixels = 0;
      if ((streamed_run_bits & 0b100) != 0) storage.host_cache_bytes = SIZE_MAX;
      // One checkpoint takes 15 writes.
      blob_store->remaining_put_count = 20;
      try {
        EXPECT_TRUE(compute_depth_maps(get_context(), views, make_photo_source(scene.photos, 7), storage)
                        .maps.download(false) == expected)
            << streamed_run_bits;
        break;
      } catch (const Error& error) {
        ASSERT_STREQ(error.what(), "full");
      }
    }
    // Runs that keep their images in memory write only checkpoints, so they fail least often.
    EXPECT_GT(failure_count, (streamed_run_bits & 0b100) != 0 ? 3 : 5);
  }
}

using CachedStereo = DeviceTest;
RUN_ON(CachedStereo, get_backend_devices());

TEST_P(CachedStereo, GivesTheSameMapsAndPointsWhereverTheImagesAreKept) {
  SyntheticScene scene = render_small_scene(7, 70, 52);
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (StereoView& view : views) view.sources.resize(2);
  views[2].has_mask = true;
  std::fill_n(scene.photos[2].values.begin(), 1000, 0);
  const StereoOptions options{.quality = Quality::fast, .matching = {.iterations = 1}};
  const DepthMaps expected = stereo(get_context(), views, scene.photos, options).maps;
  const Cloud expected_cloud = fuse(expected);
  // A map takes about 100 kB. The images fit the device, the host or neither, or only some of them do.
  for (const auto& [device_bytes, host_bytes] :
       {std::pair(SIZE_MAX, 0UZ), {0, SIZE_MAX}, {500'000, 400'000}, {110'000, 0}}) {
    SCOPED_TRACE(fmt::format("{} and {} bytes", device_bytes, host_bytes));
    const Storage storage{
        .max_batch_pixels = 0, .host_cache_bytes = host_bytes, .max_device_cache_bytes = device_bytes};
    std::map<int, SharedBlob> layers;
    const DepthMaps maps =
        compute_depth_maps(get_context(), views, make_photo_source(scene.photos, 7), storage, options,
                           {.on_map = [&](int view, const SharedBlob& layer) { layers[view] = layer; }})
            .maps;
    ASSERT_TRUE(is_streamed(maps));
    EXPECT_TRUE(maps.download(false) == expected.download(false));

    ASSERT_EQ(layers.size(), 7);
    const MapExporter exporter(get_context(), views, 1);
    TransferChannel channel(get_context(), 0, MapExporter::get_buffer_bytes(get_context()));
    std::vector<float> channels;
    exporter.export_map(channel, layers[4], views[4], MapKind::filtered,
                        [&](int /*first_row*/, std::span<const float> rows) { channels.append_range(rows); });
    EXPECT_TRUE(std::ranges::equal(std::span(channels).first(70 * 52), expected.download()[4].depth.values));

    if (host_bytes == 0 || host_bytes == SIZE_MAX) {
      EXPECT_EQ(storage.blob_store->contains("filtered", 4), host_bytes == 0);
    }

    const FusedCloud cloud(maps, {.device_bytes = 30'000, .host_bytes = 30'000});
    ASSERT_EQ(cloud.size(), expected_cloud.size());
    std::size_t part_index = 0, point_index = 0, sample_count = 0;
    cloud.sample_points(5, [&](const CloudPart& part, const CloudPoint& point) {
      while (point_index >= expected_cloud.parts[part_index].points.size())
        point_index -= expected_cloud.parts[part_index++].points.size();
      EXPECT_EQ(part.views.front(), part_index);
      EXPECT_EQ(point.position.x, expected_cloud.parts[part_index].points[point_index].position.x);
      point_index += 5;
      ++sample_count;
    });
    EXPECT_EQ(sample_count, (cloud.size() + 4) / 5);
  }
}

TEST_P(CachedStereo, HasTheColorsOfTheSourcesForACostThatReadsThem) {
  const SyntheticScene scene = render_small_scene(5, 48, 36);
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (StereoView& view : views) view.sources.resize(1);
  const StereoOptions options{.quality = Quality::fast,
                              .matching = {.cost = Cost::colour_gradient, .window_size = 3, .iterations = 1}};
  const DepthMaps maps =
      compute_depth_maps(get_context(), views, make_photo_source(scene.photos, 5), {.max_batch_pixels = 0}, options)
          .maps;
  ASSERT_TRUE(is_streamed(maps));
  EXPECT_TRUE(maps.download(false) == stereo(get_context(), views, scene.photos, options).maps.download(false));
}

std::vector<StereoView> make_random_views(int count) {
  std::vector<StereoView> views;
  for (int i = 0; i < count; ++i) {
    const auto draw_vector = [&](int k) {
      return Vec3d{sample_white_noise(k, i, 0), sample_white_noise(k, i, 1), sample_white_noise(k, i, 2)};
    };
    views.push_back({{64, 48, 60, 60, 32, 24},
                     Pose::look_at(10. * draw_vector(0), 10. * draw_vector(0) + draw_vector(1), {0, 1, 0})});
  }
  return views;
}

/// Eight views in a ring, each of which has the next as its source. The tests use only the first pixel of each image.
class ForEachBatch : public DeviceTest {
 protected:
  static constexpr int view_count = 8;

  static std::vector<StereoView> make_ring_views() {
    std::vector<StereoView> views = make_random_views(view_count);
    for (int i = 0; i < view_count; ++i) views[i].sources = {(i + 1) % view_count};
    return views;
  }

  void write_slot(const Level& level, int slot, const ViewImages<Rgba>& images, Rgba value) const {
    get_context().backend().upload(images.get_origin() + slot * level.layout.get_layer_size(), &value, sizeof value);
  }

  [[nodiscard]] Rgba read_slot(const Level& level, int slot, const ViewImages<Rgba>& images) const {
    Rgba value = 0;
    get_context().backend().download(&value, images.get_origin() + slot * level.layout.get_layer_size(), sizeof value);
    return value;
  }

  /// Runs a pass that sets the first color of view i to 100 + i. Returns the number of batches that it skipped.
  int write_colors(Level& level) const {
    int skipped_count = 0;
    for_each_batch({.levels = {&level}, .on_skipped = [&](const Batch& /*batch*/) { ++skipped_count; }}, {},
                   {{&level.colors, "first"}}, [&](const Batch& batch) {
                     for (int slot = 0; slot < batch.reference_count; ++slot)
                       write_slot(level, slot, level.colors, 100 + batch.view_indices[slot]);
                   });
    return skipped_count;
  }

  const Storage streamed_storage{.max_batch_pixels = 0};
};
RUN_ON(ForEachBatch, get_backend_devices());

TEST_P(ForEachBatch, APassReadsThePreviousOutputsOfReferencesAndSources) {
  for (const Storage& storage : {Storage{}, streamed_storage}) {
    const ViewSet view_set(get_context(), make_ring_views(), storage);
    ASSERT_EQ(view_set.is_streamed(), storage.max_batch_pixels == 0);
    Level level(view_set, 0, LevelUse::fusion);
    EXPECT_EQ(write_colors(level), 0);
    EXPECT_EQ(storage.blob_store->contains("first", 0), view_set.is_streamed());

    std::vector<int> references;
    for_each_batch({.levels = {&level}}, {{.images = &level.colors, .scope = BatchScope::references_and_sources}}, {},
                   [&](const Batch& batch) {
                     references.append_range(batch.get_references());
                     for (int slot = 0; slot < std::ssize(batch.view_indices); ++slot)
                       EXPECT_EQ(read_slot(level, slot, level.colors), 100 + batch.view_indices[slot]);
                   });
    EXPECT_THAT(references, testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  }
}

TEST_P(ForEachBatch, AResumedPassSkipsOnlyTheCompleteBatches) {
  const auto blob_store = std::make_shared<FailingBlobStore>();
  const ViewSet view_set(get_context(), make_ring_views(),
                         {.blob_store = blob_store, .max_batch_pixels = 0, .max_device_cache_bytes = 0});
  ASSERT_GT(view_set.get_batches().at(1).reference_count, 1);
  Level interrupted(view_set, 0, LevelUse::fusion);
  blob_store->remaining_put_count = view_set.get_batches().front().reference_count + 1;
  EXPECT_THROW(write_colors(interrupted), Error);

  blob_store->remaining_put_count = view_count;
  Level resumed(view_set, 0, LevelUse::fusion);
  EXPECT_EQ(write_colors(resumed), 1);
  EXPECT_EQ(write_colors(resumed), std::ssize(view_set.get_batches()));
}

TEST_P(ForEachBatch, AnOutputStartsAsZerosUnlessItIsAlsoAnInput) {
  const ViewSet view_set(get_context(), make_ring_views(), streamed_storage);
  Level level(view_set, 0, LevelUse::fusion);
  write_colors(level);
  for_each_batch(
      {.levels = {&level}}, {{.images = &level.colors}}, {{&level.colors, "second"}},
      [&](const Batch& batch) { EXPECT_EQ(read_slot(level, 0, level.colors), 100 + batch.view_indices.front()); });
  EXPECT_EQ(level.colors.get_key(), "second");
  for_each_batch({.levels = {&level}}, {}, {{&level.colors, "third"}}, [&](const Batch& /*batch*/) {
    EXPECT_EQ(read_slot(level, 0, level.colors), 0);
    write_slot(level, 0, level.colors, 1);
  });
}

using DepthViews = DeviceTest;
RUN_ON(DepthViews, get_backend_devices());

TEST_P(DepthViews, HaveTheirDepthPhotoAndPoseWhereverTheyAreStored) {
  const SyntheticScene scene = render_small_scene(7, 131, 99);
  std::vector<StereoView> views = select_views(get_host_threads(), scene.model);
  for (StereoView& view : views) view.sources.resize(1);
  for (const Storage& storage : {Storage{}, Storage{.max_batch_pixels = 0}}) {
    const DepthMaps maps = import_depth_maps(get_context(), views, make_photo_source(scene.photos, views.size()),
                                             storage, [&](int view_index) { return scene.truth[view_index]; });
    ASSERT_EQ(is_streamed(maps), storage.max_batch_pixels == 0);
    const DepthViewReader reader(maps);
    ASSERT_EQ(reader.get_view_count(), 7);
    for (const int view_index : {4, 0, 6, 4}) {
      const DeviceDepthView view = reader.read_view(view_index, ViewContents::map_and_photo);
      EXPECT_EQ(norm(view.camera_from_world.centre() - views[view_index].camera_from_world.centre()), 0);
      Image<float> depth(view.camera.width, view.camera.height);
      view.channels.download(depth.values);
      const float expected_depth = scene.truth[view_index].depth.at(60, 70);
      ASSERT_GT(expected_depth, 0);
      // The depth is converted to a disparity and back, which takes two divisions in single precision.
      EXPECT_NEAR(depth.at(60, 70), expected_depth, 1e-6 * expected_depth);
      Rgba color = 0;
      get_context().backend().download(&color, view.colors + 70 * view.color_pitch + 60, sizeof color);
      EXPECT_EQ(color, scene.photos[view_index].at(60, 70));
    }
    EXPECT_EQ(reader.read_view(1, ViewContents::map).colors, nullptr);
  }
}

TEST(NearbyViews, MatchAnExhaustiveSearch) {
  const std::vector<StereoView> views = make_random_views(300);
  const auto actual = find_nearby_views(get_host_threads(), views, 12);
  const auto get_optical_axis = [&](int view) {
    return views[view].camera_from_world.rotation.inverse() * Vec3d{0, 0, 1};
  };
  for (int view = 0; view < 300; ++view) {
    std::vector<int> expected(300);
    std::iota(expected.begin(), expected.end(), 0);
    std::erase_if(expected, [&](int other) {
      return other == view || dot(get_optical_axis(view), get_optical_axis(other)) <= 0.3;
    });
    std::ranges::sort(expected, {}, [&](int other) {
      return norm(views[other].camera_from_world.centre() - views[view].camera_from_world.centre()) *
             (5 - 4 * dot(get_optical_axis(view), get_optical_axis(other)));
    });
    expected.resize(12);
    ASSERT_EQ(actual[view], expected) << view;
  }
}

/// Returns a square grid of views, each of which has its eight neighbors as sources.
std::vector<StereoView> make_grid_views(int side) {
  std::vector<StereoView> views = make_random_views(side * side);
  for (int i = 0; i < side * side; ++i) {
    for (const int step : {-side - 1, -side, -side + 1, -1, 1, side - 1, side, side + 1}) {
      if (i + step >= 0 && i + step < side * side && std::abs((i + step) % side - i % side) <= 1)
        views[i].sources.push_back(i + step);
    }
  }
  return views;
}

TEST(Batches, ACacheOfTwentyViewsUploadsEachLessThanTwice) {
  const Context context({.device = "cpu", .threads = 1});
  const std::vector<StereoView> views = make_grid_views(16);
  const std::size_t map_bytes = sizeof(PackedPlane) * compute_full_layout(views).get_layer_size();
  const ViewSet view_set(
      context, views, {.max_batch_pixels = 0, .host_cache_bytes = SIZE_MAX, .max_device_cache_bytes = 20 * map_bytes});
  Level level(view_set, 0, LevelUse::fusion);
  for_each_batch({.levels = {&level}}, {}, {{&level.maps, "maps"}}, [](const Batch& /*batch*/) {});
  for_each_batch({.levels = {&level}}, {{.images = &level.maps, .scope = BatchScope::references_and_sources}}, {},
                 [](const Batch& /*batch*/) {});
  // Views in row order would each be uploaded three times.
  EXPECT_THAT(view_set.get_cache().get_uploaded_bytes() / map_bytes,
              testing::AllOf(testing::Gt(views.size() - 20), testing::Lt(2 * views.size())));
}

TEST(Batches, AHundredThousandViewsAreLoadedLessThanTwiceOnAverage) {
  const std::vector<StereoView> views = make_grid_views(317);
  const Context context({.device = "cpu", .threads = 1});
  const ViewSet view_set(context, views, {.memory = 100'000'000});
  std::size_t load_count = 0;
  for (const Batch& batch : view_set.get_batches()) load_count += batch.view_indices.size();
  EXPECT_THAT(view_set.get_local_view_indices(), testing::SizeIs(views.size()));
  EXPECT_LT(view_set.get_slot_count(), 400);
  // Batches in row order would load each view three times.
  EXPECT_LT(load_count, 2 * views.size());
}

}  // namespace
}  // namespace rayknit::mvs
