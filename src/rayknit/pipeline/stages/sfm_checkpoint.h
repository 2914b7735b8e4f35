#pragma once

// Feature extraction, matching and verification that resume an interrupted run, and that the ranks share through the
// blob store.

#include <deque>
#include <functional>
#include <future>
#include "rayknit/core/timer.h"
#include "rayknit/features/extract.h"
#include "rayknit/pipeline/input/posed_images.h"
#include "rayknit/pipeline/workspace/checkpoint_directory.h"
#include "rayknit/sfm/build_view_graph.h"

namespace rayknit::pipeline {

/// All ranks make the same calls, and get the same results. A single process saves nothing during its first second, so
/// that short runs pay nothing for being resumable, nor results that it computes about as fast as a disk stores them.
class SfmCheckpoint {
 public:
  SfmCheckpoint(const Context& context, const CheckpointDirectory& directory)
      : context_(context), store_(directory.get_blob_store()), is_resumed_(directory.is_resumed()) {}

  /// Returns the features of all images.
  std::vector<ImageFeatures> extract_features(const PosedImages& images, const features::ExtractionOptions& options);

  /// Returns process_pairs(pairs), of which each rank computes a part.
  std::vector<estimation::PairVerification> process_batch(const mapping::PairProcessor& process_pairs,
                                                          std::span<const ImagePair> pairs);

  /// Waits until all results are saved, and throws the first error.
  void finish_saving();

  /// Removes the saved features and matches.
  void clear();

 private:
  /// Counts a new result, and returns whether to save it.
  bool decide_to_save(std::size_t result_bytes);
  void save_in_background(std::move_only_function<void()> save);
  void wait_for_oldest_save();

  const Context& context_;
  std::shared_ptr<BlobStore> store_;
  bool is_resumed_;
  Timer timer_;
  std::size_t total_result_bytes_ = 0;
  std::deque<std::future<void>> pending_saves_;
};

}  // namespace rayknit::pipeline
