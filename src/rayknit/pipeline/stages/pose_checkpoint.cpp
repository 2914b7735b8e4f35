#include "rayknit/pipeline/stages/pose_checkpoint.h"

#include <algorithm>
#include <ranges>

#include "rayknit/io/model_state.h"

namespace rayknit::pipeline {
namespace {

/// The indices of a checkpoint's blobs. The model is written last, so it marks a complete checkpoint.
constexpr std::size_t file_list_blob_index = 0, report_blob_index = 1, model_blob_index = 2;

}  // namespace

void save_pose_checkpoint(StageRunner& runner, const std::string& key, const Model& model,
                          std::span<const Path> staged_files) {
  if (!runner.is_root()) return;
  runner.get_staged_file_log().append(staged_files);
  std::string file_list;
  for (const Path& name : staged_files) file_list += name.string() + '\0';
  BlobStore& store = *runner.open_checkpoint().get_blob_store();
  store.put_values(key, file_list_blob_index, file_list);
  store.put_values(key, report_blob_index, runner.get_data().report.json());
  store.put_values(key, model_blob_index, io::serialize_state(model));
}

std::optional<Model> restore_pose_checkpoint(StageRunner& runner, const std::string& key) {
  const CheckpointDirectory& checkpoint = runner.open_checkpoint();
  const BlobStore& store = *checkpoint.get_blob_store();
  if (!checkpoint.is_resumed() || !store.contains(key, model_blob_index)) return std::nullopt;
  const Manifest intact_files = runner.get_staged_file_log().read();
  const Array<char> file_list = store.get_values<char>(key, file_list_blob_index);
  for (const auto name : std::views::split(file_list, '\0')) {
    if (!name.empty() && !intact_files.contains(std::string(name.begin(), name.end()))) return std::nullopt;
  }
  const Array<char> report = store.get_values<char>(key, report_blob_index);
  runner.get_data().report = parse_report(std::string_view(report)).value();
  const Array<char> state = store.get_values<char>(key, model_blob_index);
  Model model;
  io::deserialize_state(std::string_view(state), model);
  return model;
}

}  // namespace rayknit::pipeline
