#include "rayknit/pipeline/stage_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "rayknit/compute/backend.h"
#include "rayknit/core/concurrent_calls.h"
#include "rayknit/core/error.h"
#include "rayknit/io/file/parallel_removal.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/input/photo_cache.h"
#include "rayknit/pipeline/report/report_page.h"
#include "rayknit/pipeline/workspace/marker.h"

namespace rayknit::pipeline {
namespace {

struct InputTraits {
  std::string_view description;
  OptionGroup option_group;
  bool supports_ranks;
};

InputTraits get_input_traits(const Input& input) {
  switch (get_input_kind(input)) {
    case InputKind::posed_images: return {"posed images", OptionGroup::posed_image_input, true};
    case InputKind::video_sequence: return {"a video", OptionGroup::video_input, false};
    case InputKind::rgbd_sequence: return {"an RGB-D recording", OptionGroup::rgbd_input, false};
    case InputKind::unposed_images: return {"photos without poses", OptionGroup::unposed_image_input, true};
  }
  std::unreachable();
}

const char* const report_owner = "report";

/// Returns the root's `value` on all ranks.
bool broadcast_flag(const Communicator& communicator, bool value) {
  std::array sum = {communicator.is_root() && value ? 1. : 0.};
  communicator.barrier();
  communicator.all_reduce_sum(sum);
  return sum[0] > 0;
}

std::string read_previous_report(const Path& directory) {
  const Path path = Workspace(directory).get_report_path();
  return is_regular_file(path) ? read_file(path) : "";
}

/// Returns the model whose cameras the report's page shows.
const Model& get_page_model(const StageData& data) {
  static const Model no_views;
  if (data.plan) return data.plan->model;
  return data.report.map ? std::get<PosedImages>(data.input).model : no_views;
}

/// Returns null for a video or a recording.
PosedImages* find_input_images(Input& input) {
  auto* const unposed_images = std::get_if<UnposedImages>(&input);
  return unposed_images != nullptr ? &unposed_images->images : std::get_if<PosedImages>(&input);
}

/// Returning memory to the system takes about 0.1 s a gigabyte on one thread.
void release_cached_photos(const Threads& threads, Input& input) {
  if (PosedImages* const images = find_input_images(input))
    threads.for_each(images->cached_photos.size(), [&](std::size_t i) { images->cached_photos[i] = Photo(); });
}

}  // namespace

void Stage::declare_outputs(StageRunner& runner, const StageDeclaration& declaration) const {
  runner.get_transaction().declare(declaration.name, declaration.outputs);
  for (const std::string& owner : declaration.stale_owners) runner.get_transaction().invalidate(owner);
}

StageRunner::StageRunner(const Context& context, RunSettings settings, const ReconstructOptions& options, Input input)
    : context_(context),
      settings_(std::move(settings)),
      options_(options),
      input_option_group_(get_input_traits(input).option_group),
      input_files_(list_input_files(input)),
      data_{std::move(input)} {
  if (settings_.output_directory.empty()) settings_.output_directory = ".";
}

Report StageRunner::run(StageList stages) {
  plan(stages);
  open_output_directory();
  is_finished_ = restore_finished_run();
  declare_outputs(stages);
  end_span("input");
  wait_for_device();
  try {
    run_stages(stages);
    commit();
  } catch (const std::exception& error) {
    // The stages' destructors wait for their background threads, which write into the work directory.
    stages.clear();
    // An input that a resumable stage rejects would be rejected again.
    const bool is_input_error = dynamic_cast<const InputError*>(&error) != nullptr;
    if (resumable_stage_count_ == 0 || (is_input_error && completed_stage_count_ < resumable_stage_count_))
      discard_work();
    throw;
  }
  return std::move(data_.report);
}

void StageRunner::plan(const StageList& stages) {
  const InputTraits input = get_input_traits(data_.input);
  if (const int rank_count = context_.get_communicator().size(); rank_count > 1 && !input.supports_ranks) {
    throw InputError(
        fmt::format("{} is tracked frame by frame, and cannot be shared among {} ranks; run it without "
                    "mpirun or srun",
                    input.description, rank_count));
  }
  std::vector<OptionGroup> option_groups = {input_option_group_};
  for (const auto& stage : stages) {
    const StageDeclaration& declaration = declarations_.emplace_back(stage->declare(*this));
    option_groups.append_range(declaration.option_groups);
    if (!declaration.is_resumable) continue;
    resumable_stage_count_ = declarations_.size();
    is_skippable_ = !declaration.outputs.empty();
  }
  reject_unused_options(options_, option_groups, fmt::format("{} on {}", settings_.command, input.description));
}

bool StageRunner::has_stage(std::string_view name) const {
  return std::ranges::contains(declarations_, name, &StageDeclaration::name);
}

void StageRunner::open_output_directory() {
  const Path& directory = settings_.output_directory;
  checkpoint_.emplace(context_.get_communicator(), directory,
                      resumable_stage_count_ > 0 ? declarations_[resumable_stage_count_ - 1].name : "run");
  if (!is_root()) return;
  std::vector<Path> protected_files = input_files_;
  protected_files.append_range(list_input_paths(options_));
  for (const StageDeclaration& declaration : declarations_) protected_files.append_range(declaration.input_files);
  lock_.emplace(directory);
  transaction_.emplace(context_.threads(), directory,
                       TransactionOptions{.name = settings_.command,
                                          .overwrite = may_overwrite(),
                                          .input_files = std::move(protected_files),
                                          .work_directory = checkpoint_->get_path()});
}

bool StageRunner::restore_finished_run() {
  if (!is_skippable_) return false;
  std::optional<Report> previous_report;
  if (is_root()) previous_report = parse_report(read_previous_report(settings_.output_directory));
  const auto is_intact = [&](const Manifest::value_type& entry) {
    return !has_stage(entry.second.owner) || is_unmodified(settings_.output_directory / entry.first, entry.second);
  };
  const Communicator& communicator = context_.get_communicator();
  if (!broadcast_flag(communicator, previous_report && !previous_report->fingerprint.empty())) return false;
  const std::string fingerprint = compute_fingerprint(declarations_.size()).to_string();
  if (!broadcast_flag(communicator, is_root() && previous_report->fingerprint == fingerprint &&
                                        exists(settings_.output_directory / manifest_name) &&
                                        std::ranges::all_of(transaction_->get_manifest(), is_intact)))
    return false;
  if (is_root()) data_.report = std::move(*previous_report);
  data_.report.resumed = "the results were already there";
  return true;
}

void StageRunner::declare_outputs(const StageList& stages) {
  if (!is_root()) return;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    if (!is_finished_ || declarations_[i].is_repeated) stages[i]->declare_outputs(*this, declarations_[i]);
  }
  if (is_finished_) return;
  if (settings_.mode != RunMode::replace_without_report)
    transaction_->declare(report_owner, std::array{get_output_names().get_report_path()});
  if (settings_.mode == RunMode::update) return;
  for (const auto& [name, record] : transaction_->get_manifest()) {
    if (is_stage_owner(record.owner)) transaction_->invalidate(record.owner);
  }
  for (const Path& name : list_workspace_export_names()) transaction_->invalidate(get_export_owner(name));
}

const Fingerprint& StageRunner::get_input_fingerprint() {
  if (!input_fingerprint_) {
    input_fingerprint_ = Fingerprint()
                             .add_range(std::string_view(RAYKNIT_VERSION))
                             .add(workspace_format, settings_.names.is_photometric)
                             .add_range(serialize_options(options_, input_option_group_))
                             .add_file_contents(context_, input_files_);
  }
  return *input_fingerprint_;
}

Fingerprint StageRunner::compute_fingerprint(std::size_t stage_count) {
  Fingerprint fingerprint = get_input_fingerprint();
  // Devices round differently.
  std::array target = {static_cast<double>(context_.backend().get_target())};
  context_.get_communicator().all_reduce_min(target);
  fingerprint.add(target);
  for (const StageDeclaration& declaration : std::span(declarations_).first(stage_count)) {
    if (declaration.is_repeated) continue;
    fingerprint.add_range(declaration.name);
    for (const OptionGroup group : declaration.option_groups) fingerprint.add_range(serialize_options(options_, group));
    for (const Path& path : declaration.input_files) fingerprint.add_file_signature(path);
    for (const Path& name : declaration.outputs) fingerprint.add_range(name.native());
  }
  return fingerprint;
}

const CheckpointDirectory& StageRunner::open_checkpoint() {
  if (checkpoint_->is_open()) return *checkpoint_;
  if (resumable_stage_count_ == 0 || is_finished_) {
    if (is_root()) checkpoint_->clear();
    checkpoint_->open({});
  } else {
    checkpoint_->open(compute_fingerprint(resumable_stage_count_));
  }
  return *checkpoint_;
}

Workspace StageRunner::open_staging_workspace() {
  return Workspace(get_staged_output_directory(open_checkpoint().get_path()), settings_.names);
}

StagedFileLog StageRunner::get_staged_file_log() const {
  return {checkpoint_->get_path(), context_.get_communicator().get_rank()};
}

Workspace StageRunner::get_results() const {
  if (is_finished_) return Workspace(settings_.output_directory, settings_.names);
  return Workspace(get_staged_output_directory(checkpoint_->get_path()), settings_.names,
                   settings_.mode == RunMode::update ? settings_.output_directory : Path());
}

void StageRunner::finish_pending_writes() {
  for (const auto& wait : std::exchange(pending_writes_, {})) wait();
  context_.get_communicator().barrier();
}

void StageRunner::wait_for_device() {
  const bool is_starting = !context_.is_device_open();
  if (is_starting && !is_finished_ && resumable_stage_count_ > 0) {
    PosedImages* const images = find_input_images(data_.input);
    if (images != nullptr && (has_stage("map") || has_stage("stereo"))) prefetch_photos(context_, *images);
    // Reading more files would delay the errors that stages find without them.
    constexpr std::size_t max_file_count = 1000;
    if (!context_.is_device_open() && input_files_.size() <= max_file_count) get_input_fingerprint();
  }
  // This throws if the device cannot be used, before a stage writes anything.
  std::ignore = context_.backend();
  if (is_starting) end_span("device");
}

void StageRunner::end_span(std::string name) {
  const double start_seconds = timeline_.empty() ? 0 : timeline_.back().start_seconds + timeline_.back().seconds;
  timeline_.push_back({std::move(name), start_seconds, settings_.timer.get_elapsed_seconds() - start_seconds});
}

void StageRunner::run_stages(const StageList& stages) {
  for (std::size_t i = 0; i < stages.size(); ++i) {
    if (!is_finished_ || declarations_[i].is_repeated) {
      stages[i]->run(*this);
      end_span(declarations_[i].name);
    }
    completed_stage_count_ = i + 1;
  }
  finish_pending_writes();
}

std::string StageRunner::render_page(const std::string& json) const {
  if (!is_finished_) {
    return render_report_page(context_.threads(), get_results(), json, get_page_model(data_),
                              data_.textured_mesh.get());
  }
  // The repeated stages' files are staged, and the others are those of the finished run.
  const Workspace results(get_staged_output_directory(checkpoint_->get_path()), settings_.names,
                          settings_.output_directory);
  const Path model_directory = get_results().get_model_directory();
  return render_report_page(
      context_.threads(), results, json,
      find_colmap_model(model_directory) ? read_colmap_model(context_.threads(), model_directory) : Model());
}

void StageRunner::commit() {
  Report& report = data_.report;
  if (!is_finished_) {
    report.input = settings_.input;
    if (open_checkpoint().is_resumed()) report.resumed = "an interrupted run's work was used";
    if (is_skippable_) report.fingerprint = compute_fingerprint(declarations_.size()).to_string();
  }
  end_span("write");
  report.timeline = timeline_;
  report.finalize(context_, timeline_.back().start_seconds + timeline_.back().seconds);
  if (!is_root()) return;
  if ((!is_finished_ || is_report_changed_) && settings_.mode != RunMode::replace_without_report) {
    if (is_finished_) transaction_->declare(report_owner, std::array{get_output_names().get_report_path()});
    const Workspace staging = open_staging_workspace();
    const std::string json =
        report.json(settings_.mode == RunMode::update ? read_previous_report(settings_.output_directory) : "");
    write_file(staging.get_report_path(), json);
    // The page only shows the report, so another program's or an edited one stays, and is no reason to fail.
    const std::array page_name = {get_output_names().get_page_path()};
    if (!transaction_->find_conflict(report_owner, page_name[0].string())) {
      transaction_->declare(report_owner, page_name);
      run_concurrently(
          context_.threads(), [&] { write_file(staging.get_page_path(), render_page(json)); },
          [&] { release_cached_photos(context_.threads(), data_.input); });
    }
  }
  if (checkpoint_->is_open()) report.warnings.append_range(transaction_->commit());
  // This removes the fingerprint before the blobs, so that no later run resumes from a part of them.
  io::remove_directory_tree(context_.threads(), checkpoint_->get_path());
  checkpoint_->clear();
}

void StageRunner::discard_work() {
  // Other ranks may still be writing, and an interrupted commit needs its staged files.
  if (context_.get_communicator().size() > 1 || has_interrupted_commit(settings_.output_directory)) return;
  if (checkpoint_->is_open() && !checkpoint_->is_resumed()) checkpoint_->clear();
}

}  // namespace rayknit::pipeline
