#pragma once

#include <functional>

#include "rayknit/core/timer.h"
#include "rayknit/pipeline/input/input.h"
#include "rayknit/pipeline/stage.h"
#include "rayknit/pipeline/stages/stereo_plan.h"
#include "rayknit/pipeline/workspace/checkpoint_directory.h"
#include "rayknit/pipeline/workspace/output_transaction.h"
#include "rayknit/pipeline/workspace/staged_files.h"
#include "rayknit/pipeline/workspace/workspace.h"
#include "rayknit/scene/mesh.h"
#include "rayknit/scene/textured_mesh.h"
#include "rayknit/surface/meshing/cloud_sample.h"
#include "rayknit/track/rgbd/sensor_correction.h"

namespace rayknit::pipeline {

/// What stages pass to later ones. Device data stays on the device.
struct StageData {
  /// Tracking replaces a video by its posed keyframes, and sets the poses of an RGB-D recording's frames. Structure
  /// from motion replaces unposed photos by posed ones.
  Input input;
  std::optional<StereoPlan> plan = {};
  std::optional<DepthMaps> maps = {};
  /// The time that uploading maps from files took, which the report counts as fusion.
  double map_upload_seconds = 0;
  std::optional<surface::CloudSample> cloud_sample = {};
  /// For each frame of an RGB-D recording that this run has tracked.
  std::vector<rgbd::FrameCorrection> frame_corrections = {};
  /// The contents of mesh.ply, if the mesh stage could keep them in memory. The file may then still be being written.
  std::shared_ptr<const Mesh> mesh = {};
  /// The contents of textured.glb, if the texture stage kept them for the report's page.
  std::shared_ptr<TexturedMesh> textured_mesh = {};
  /// Only the root's is complete.
  Report report = {};
};

/// How a run treats the results that previous runs left in its output directory.
enum class RunMode {
  /// They are all stale, and the report is replaced.
  replace,
  /// The same, and no report is written.
  replace_without_report,
  /// Only those that a stage names are stale, and the report keeps the other stages.
  update,
};

struct RunSettings {
  /// For messages.
  std::string command;
  Path output_directory;
  RunMode mode = RunMode::replace;
  WorkspaceNames names = {};
  /// Started before the input was opened.
  Timer timer = {};
  /// For the report. If unset, an update keeps that of the previous run.
  std::optional<InputReport> input = {};
};

/// Runs a list of stages as one transaction on an output directory. From their declarations it validates the options,
/// locks the directory, checks for conflicts, resumes or skips previous work, and writes the report.
class StageRunner {
 public:
  StageRunner(const Context& context, RunSettings settings, const ReconstructOptions& options, Input input);

  /// All ranks call it, once. If it throws, the previous results are unchanged.
  Report run(StageList stages);

  // The rest is for stages.

  [[nodiscard]] const Context& get_context() const { return context_; }
  [[nodiscard]] const RunSettings& get_settings() const { return settings_; }
  [[nodiscard]] const ReconstructOptions& get_options() const { return options_; }
  [[nodiscard]] StageData& get_data() { return data_; }
  [[nodiscard]] const StageData& get_data() const { return data_; }
  [[nodiscard]] bool is_root() const { return context_.get_communicator().is_root(); }
  [[nodiscard]] bool may_overwrite() const { return options_.overwrite || options_.surface.overwrite; }
  /// Returns whether one of this run's stages is declared under `name`.
  [[nodiscard]] bool has_stage(std::string_view name) const;
  /// Returns the names of the results, relative to the output directory.
  [[nodiscard]] Workspace get_output_names() const { return Workspace({}, settings_.names); }

  /// Returns the unfinished work. The first call, which all ranks make, reads every input file for the fingerprint: so
  /// a stage first rejects what it can.
  const CheckpointDirectory& open_checkpoint();
  /// Calls open_checkpoint(), and returns the workspace into which stages write.
  Workspace open_staging_workspace();
  [[nodiscard]] StagedFileLog get_staged_file_log() const;
  /// Returns the workspace that holds this run's results: the staged one, or that of the finished run.
  [[nodiscard]] Workspace get_results() const;
  /// Returns the root's transaction, for outputs that only a running stage can name.
  [[nodiscard]] OutputTransaction& get_transaction() { return transaction_.value(); }

  /// Makes a run that reuses finished results write its report again. A repeated stage calls it if it adds to that.
  void mark_report_changed() { is_report_changed_ = true; }

  /// Registers a function that waits until a stage's background threads have written their files.
  void add_pending_write(std::function<void()> wait) { pending_writes_.push_back(std::move(wait)); }
  /// Returns once all ranks have written everything.
  void finish_pending_writes();

 private:
  void plan(const StageList& stages);
  void open_output_directory();
  void declare_outputs(const StageList& stages);
  /// Returns the fingerprint of the release and the input. The first call, which all ranks make, reads the input.
  const Fingerprint& get_input_fingerprint();
  /// Returns the fingerprint of the release, the device, the input, and the first `stage_count` stages.
  Fingerprint compute_fingerprint(std::size_t stage_count);
  /// Returns whether the output directory holds the results of an identical run, and if so takes its report.
  bool restore_finished_run();
  /// Does host work that the stages will need, for as long as the device is starting.
  void wait_for_device();
  /// Adds the time since the previous span to the timeline.
  void end_span(std::string name);
  void run_stages(const StageList& stages);
  [[nodiscard]] std::string render_page(const std::string& json) const;
  void commit();
  /// Removes the work of a failed run that nothing could resume.
  void discard_work();

  const Context& context_;
  RunSettings settings_;
  const ReconstructOptions& options_;
  std::vector<StageDeclaration> declarations_;
  OptionGroup input_option_group_;
  std::vector<Path> input_files_;
  std::optional<Fingerprint> input_fingerprint_;
  /// The number of stages up to the last resumable one, and of those that have run.
  std::size_t resumable_stage_count_ = 0, completed_stage_count_ = 0;
  /// Whether an identical later run may skip this one's stages, and whether this one does.
  bool is_skippable_ = false, is_finished_ = false;
  bool is_report_changed_ = false;
  /// The root has these two.
  std::optional<io::DirectoryLock> lock_;
  std::optional<OutputTransaction> transaction_;
  std::optional<CheckpointDirectory> checkpoint_;
  StageData data_;
  std::vector<TimelineSpan> timeline_;
  std::vector<std::function<void()>> pending_writes_;
};

}  // namespace rayknit::pipeline
