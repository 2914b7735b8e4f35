#pragma once

#include <optional>

#include "rayknit/io/cloud_encoder.h"
#include "rayknit/io/file/hashed_file.h"
#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/stereo/fusion/fused_cloud.h"

namespace rayknit::pipeline {

/// Writes a cloud and its visibility into the staging directory on background threads, while the later stages run.
class CloudWriter {
 public:
  /// Starts to write. `cloud` is that of the runner's plan, and need not outlive the writer.
  CloudWriter(StageRunner& runner, const mvs::FusedCloud& cloud);
  CloudWriter(const CloudWriter&) = delete;
  CloudWriter& operator=(const CloudWriter&) = delete;
  /// Abandons the files unless they are finished.
  ~CloudWriter() { pool_.cancel_pending_tasks(); }

  /// Waits until both files are written, and rethrows the first error.
  void finish();

 private:
  /// Consecutive points of one part.
  struct Chunk {
    std::size_t part_index;
    /// The index of the first point in the part, and in the cloud.
    std::size_t first_in_part, first_in_cloud;
    std::size_t point_count;
    /// The size of a point's visibility varies, so each chunk tells the next one where its records begin.
    std::shared_future<std::size_t> visibility_begin;
    std::shared_ptr<std::promise<std::size_t>> visibility_end;
  };

  /// The memory of one thread.
  struct ThreadBuffers {
    Array<std::byte> points, cloud_records, visibility_records;
  };

  void write_chunk(TransferChannel& channel, const mvs::SharedBlob& part_points, const Chunk& chunk);

  StageRunner& runner_;
  /// They have no points, and their views are numbered as COLMAP numbers the images.
  std::vector<CloudPart> parts_;
  io::CloudEncoder encoder_;
  io::HashedFile cloud_file_, visibility_file_;
  std::vector<ThreadBuffers> buffers_;
  TransferJob job_;
  /// The kernel serializes the writes to a file, so each has one thread, which never waits while others encode.
  TransferPool cloud_thread_, visibility_thread_;
  /// Declared last, so that its threads end before the other members are destroyed.
  TransferPool pool_;
};

}  // namespace rayknit::pipeline
