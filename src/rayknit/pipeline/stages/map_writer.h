#pragma once

#include <deque>

#include "rayknit/pipeline/stage_runner.h"
#include "rayknit/stereo/fusion/map_exporter.h"

namespace rayknit::pipeline {

/// Returns the relative names of the files that hold one kind of a view's maps.
std::vector<Path> list_map_files(const StageRunner& runner, const std::string& image_name, mvs::MapKind kind);

/// Writes the images and the maps of the runner's plan into the staging directory on background threads, while stereo
/// and the later stages run. It skips the files that an interrupted run has written. Each method may rethrow the
/// exception of an earlier write.
class MapWriter {
 public:
  MapWriter(StageRunner& runner, int thread_count);
  MapWriter(const MapWriter&) = delete;
  MapWriter& operator=(const MapWriter&) = delete;
  /// Abandons the files that have not been started.
  ~MapWriter() { pool_.cancel_pending_tasks(); }

  // `layer` is an argument of a mvs::StereoListener.

  void write_image(int view_index, const mvs::SharedBlob& layer);
  /// Writes the image and its mask. It blocks while too many photos are waiting.
  void write_masked_image(int view_index, Photo photo);
  /// Writes the maps that the options ask for.
  void write_maps(int view_index, const mvs::SharedBlob& layer);

  /// Waits until all files are written.
  void finish();

 private:
  [[nodiscard]] bool are_written(std::span<const Path> names) const;
  [[nodiscard]] Path get_image_name(int view_index) const;
  void submit(TransferPool::Task task);
  void wait_for_oldest_job();

  // These run on the pool's threads.
  void write_image_file(int view_index, const std::function<std::shared_ptr<const Photo>()>& get_photo) const;
  void write_map_files(TransferChannel& channel, int view_index, const mvs::SharedBlob& layer, mvs::MapKind kind) const;

  const StageRunner& runner_;
  const PosedImages& images_;
  const StereoPlan& plan_;
  Workspace staging_;
  StagedFileLog log_;
  Manifest written_files_;
  mvs::MapExporter exporter_;
  std::deque<TransferJob> jobs_;
  /// Declared last, so that its threads end before the other members are destroyed.
  TransferPool pool_;
};

}  // namespace rayknit::pipeline
