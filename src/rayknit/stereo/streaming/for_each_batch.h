#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rayknit/stereo/streaming/level.h"

namespace rayknit::mvs {

/// One pass over this rank's batches.
struct BatchPass {
  /// The levels, of one view set, whose geometry the body uses. The batches are those of the finest one.
  std::vector<Level*> levels;
  /// Returns whether a batch can be skipped. If unset, a batch is skipped if the view set is streamed and the blob
  /// store has all of the batch's outputs, from an interrupted run.
  std::function<bool(const Batch&)> is_complete = {};
  /// If set, it is called in place of the body for each batch that is skipped.
  std::function<void(const Batch&)> on_skipped = {};
};

enum class BatchScope { references, references_and_sources };

/// Images that the body reads.
struct BatchInput {
  SlotCache* images;
  BatchScope scope = BatchScope::references;
  /// If false, the input is ignored.
  bool is_needed = true;
  /// If true, no later pass reads this version, so each image is discarded after the last batch that reads it.
  bool is_last_use = false;
};

/// Images that the body writes for the batch's reference views. They start as zeros or as a previous version of the
/// same views' images. If they are also an input, the body updates them in place.
struct BatchOutput {
  SlotCache* images;
  /// The blob store key of the new version, which becomes the images' current key after the pass. It must differ from
  /// the key of every input, so that a batch never reads another batch's results of the same pass.
  std::string key;
};

/// For each batch that is not complete: selects it in the levels of `pass`, loads `inputs`, calls `body`, and stores
/// `outputs`. If the view set is not streamed, its images stay on the device, and nothing is loaded or stored.
///
/// Otherwise the slots of an input or an output exist only during the pass, unless they are permanent, and only an
/// input whose scope includes the sources has slots for those. The order of the batches is unspecified.
///
/// The ranks are not synchronized: they need a barrier before a pass that reads `outputs` for source views.
void for_each_batch(const BatchPass& pass, const std::vector<BatchInput>& inputs,
                    const std::vector<BatchOutput>& outputs, const std::function<void(const Batch&)>& body);

}  // namespace rayknit::mvs
