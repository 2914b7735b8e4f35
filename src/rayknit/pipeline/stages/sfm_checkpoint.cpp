#include "rayknit/pipeline/stages/sfm_checkpoint.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "rayknit/pipeline/stages/photo_features.h"

namespace rayknit::pipeline {
namespace {

const char* const feature_blob_key = "features";
const char* const pair_blob_key = "pairs";
constexpr double max_unsaved_seconds = 1;

using estimation::PairVerification;

// These pass the members to an archive, in order. A structured binding fails to compile if a member is added.

void transfer_features(auto& archive, auto& features) {
  auto& [width, height, reduction, keypoints, descriptors] = features;
  archive.transfer_values(width, height, reduction);
  archive.transfer_vector(keypoints);
  archive.transfer_vector(descriptors);
}

void transfer_verification(auto& archive, auto& verification) {
  auto& [geometry, is_static, rejected_static_matches] = verification;
  auto& [pair, configuration, inliers, match_count, homography_inlier_count, fundamental, essential, homography,
         is_duplicate] = geometry;
  archive.transfer_values(pair, configuration, match_count, homography_inlier_count, fundamental, essential, homography,
                          is_duplicate, is_static);
  archive.transfer_vector(inliers);
  archive.transfer_vector(rejected_static_matches);
}

/// A blob is a sequence of trivially copyable values, and of vectors of them that start with their size. Without a
/// destination, the writer only measures it.
struct BlobWriter {
  std::byte* destination = nullptr;
  std::size_t size = 0;

  void transfer_values(const auto&... values) { (write_bytes(std::as_bytes(std::span(&values, 1))), ...); }
  void transfer_vector(const auto& values) {
    transfer_values(values.size());
    write_bytes(std::as_bytes(std::span(values)));
  }
  void write_bytes(std::span<const std::byte> bytes) {
    if (destination != nullptr && !bytes.empty()) std::memcpy(destination + size, bytes.data(), bytes.size());
    size += bytes.size();
  }
};

Array<std::byte> make_blob(auto write_contents) {
  BlobWriter measurement;
  write_contents(measurement);
  Array<std::byte> bytes(measurement.size);
  BlobWriter writer{bytes.data()};
  write_contents(writer);
  return bytes;
}

/// The blob store has verified that the bytes are those that a BlobWriter wrote.
class BlobReader {
 public:
  BlobReader(const BlobStore& store, const std::string& key, std::size_t index)
      : bytes_(store.get_values<std::byte>(key, index)) {}

  void transfer_values(auto&... values) { (read_bytes(std::as_writable_bytes(std::span(&values, 1))), ...); }
  void transfer_vector(auto& values) {
    std::size_t size = 0;
    transfer_values(size);
    values.resize(size);
    read_bytes(std::as_writable_bytes(std::span(values)));
  }

 private:
  void read_bytes(std::span<std::byte> destination) {
    if (destination.size() > bytes_.size() - offset_)
      throw Error("the saved features or matches are incomplete; remove .rayknit-work from the output directory");
    if (!destination.empty()) std::memcpy(destination.data(), &bytes_[offset_], destination.size());
    offset_ += destination.size();
  }

  Array<std::byte> bytes_;
  std::size_t offset_ = 0;
};

/// Blobs are identified by their pairs, so they stay valid if the batches change.
std::size_t compute_pair_blob_index(std::span<const ImagePair> pairs) {
  return static_cast<std::size_t>(Fingerprint().add_range(pairs).to_double());
}

void load_verifications(const BlobStore& store, std::span<const ImagePair> pairs, std::span<PairVerification> results) {
  BlobReader reader(store, pair_blob_key, compute_pair_blob_index(pairs));
  for (PairVerification& result : results) transfer_verification(reader, result);
}

}  // namespace

bool SfmCheckpoint::decide_to_save(std::size_t result_bytes) {
  constexpr double disk_bytes_per_second = 1e8;
  total_result_bytes_ += result_bytes;
  const double seconds = timer_.get_elapsed_seconds();
  return context_.get_communicator().size() > 1 ||
         ((is_resumed_ || seconds > max_unsaved_seconds) &&
          static_cast<double>(total_result_bytes_) < disk_bytes_per_second * max(seconds, max_unsaved_seconds));
}

void SfmCheckpoint::wait_for_oldest_save() {
  std::future<void> save = std::move(pending_saves_.front());
  pending_saves_.pop_front();
  save.get();
}

void SfmCheckpoint::save_in_background(std::move_only_function<void()> save) {
  // This many threads keep up with a GPU.
  constexpr std::size_t max_pending_count = 4;
  if (pending_saves_.size() == max_pending_count) wait_for_oldest_save();
  pending_saves_.push_back(std::async(std::launch::async, std::move(save)));
}

void SfmCheckpoint::finish_saving() {
  while (!pending_saves_.empty()) wait_for_oldest_save();
}

std::vector<ImageFeatures> SfmCheckpoint::extract_features(const PosedImages& images,
                                                           const features::ExtractionOptions& options) {
  // A thread takes too long to start for each image on a GPU, and a slow device must not wait for a full group.
  constexpr std::size_t max_group_size = 16;
  constexpr double max_group_seconds = 0.1;
  const Communicator& communicator = context_.get_communicator();
  const std::size_t image_count = images.model.images.size();
  std::vector<std::size_t> image_indices;
  for (std::size_t i = communicator.get_rank(); i < image_count; i += communicator.size()) {
    if (!is_resumed_ || !store_->contains(feature_blob_key, i)) image_indices.push_back(i);
  }
  // If an exception is thrown, the saving threads outlive this call.
  const auto results = std::make_shared<std::vector<ImageFeatures>>(image_count);
  std::vector<std::size_t> group;
  Timer group_timer;
  const auto save_group = [&] {
    save_in_background([store = store_, results, indices = std::exchange(group, {})] {
      for (const std::size_t i : indices)
        store->put(feature_blob_key, i,
                   make_blob([&](BlobWriter& writer) { transfer_features(writer, (*results)[i]); }));
    });
    group_timer = Timer();
  };
  extract_photo_features(context_, images, image_indices, options, [&](std::size_t i, ImageFeatures features) {
    (*results)[i] = std::move(features);
    if (!decide_to_save(std::span((*results)[i].descriptors).size_bytes())) return;
    group.push_back(i);
    if (group.size() == max_group_size || group_timer.get_elapsed_seconds() > max_group_seconds) save_group();
  });
  if (!group.empty()) save_group();
  finish_saving();
  communicator.barrier();
  context_.threads().for_each(image_indices.size() < image_count ? image_count : 0, [&](std::size_t i) {
    if (std::ranges::binary_search(image_indices, i)) return;
    BlobReader reader(*store_, feature_blob_key, i);
    transfer_features(reader, (*results)[i]);
  });
  return std::move(*results);
}

std::vector<PairVerification> SfmCheckpoint::process_batch(const mapping::PairProcessor& process_pairs,
                                                           std::span<const ImagePair> pairs) {
  const Communicator& communicator = context_.get_communicator();
  const auto get_partition = [&](auto items, std::size_t rank) {
    const std::size_t begin = rank * items.size() / communicator.size();
    return items.subspan(begin, (rank + 1) * items.size() / communicator.size() - begin);
  };
  require_equal_on_all_ranks(communicator, Fingerprint().add_range(pairs));
  std::vector<PairVerification> results(pairs.size());
  const std::span local_pairs = get_partition(pairs, communicator.get_rank());
  const std::span local_results = get_partition(std::span(results), communicator.get_rank());
  const std::size_t blob_index = compute_pair_blob_index(local_pairs);
  const bool is_computed = !local_pairs.empty() && !(is_resumed_ && store_->contains(pair_blob_key, blob_index));
  if (is_computed) std::ranges::move(process_pairs(local_pairs), local_results.begin());
  std::size_t inlier_bytes = 0;
  for (const PairVerification& result : local_results) inlier_bytes += std::span(result.geometry.inliers).size_bytes();
  if (is_computed && decide_to_save(inlier_bytes)) {
    Array<std::byte> blob = make_blob([&](BlobWriter& writer) {
      for (const PairVerification& result : local_results) transfer_verification(writer, result);
    });
    save_in_background(
        [store = store_, blob_index, bytes = std::move(blob)] { store->put(pair_blob_key, blob_index, bytes); });
  }
  if (communicator.size() > 1) finish_saving();
  communicator.barrier();
  context_.threads().for_each(communicator.size(), [&](std::size_t rank) {
    if (is_computed && std::cmp_equal(rank, communicator.get_rank())) return;
    load_verifications(*store_, get_partition(pairs, rank), get_partition(std::span(results), rank));
  });
  return results;
}

void SfmCheckpoint::clear() {
  const Communicator& communicator = context_.get_communicator();
  communicator.barrier();
  if (!communicator.is_root()) return;
  for (const char* key : {feature_blob_key, pair_blob_key}) store_->erase(key);
}

}  // namespace rayknit::pipeline
