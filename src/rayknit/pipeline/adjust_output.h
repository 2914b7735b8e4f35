#pragma once

#include "rayknit/pipeline/adjust.h"
#include "rayknit/pipeline/workspace/output_transaction.h"

namespace rayknit::pipeline {

/// Completes a commit into the model `input` that a killed run left, so that its files belong to one model.
void recover_model_files(const Threads& threads, const Path& input);

/// The output of the `adjust` command, as a transaction. Only the root rank creates one.
class AdjustOutput {
 public:
  /// Locks the output. Throws InputError if writing it would replace or remove a file that is neither an unmodified
  /// result of `adjust` nor the model `input` itself, unless `options.overwrite` allows that.
  AdjustOutput(const Threads& threads, const Path& input, const Path& output, BundleFormat format,
               const AdjustModelOptions& options);

  /// Writes `file`, and then replaces all of the output's files. If a write fails, the output is unchanged.
  /// Returns warnings.
  std::vector<std::string> commit(const BundleFile& file);

 private:
  void declare_file(const Path& input);
  void declare_colmap_model(const Path& input);

  const Threads& threads_;
  BundleFormat format_;
  Path directory_;
  /// Empty for a COLMAP model, whose files are directly in `directory_`.
  Path file_name_;
  OutputTransaction transaction_;
  std::vector<std::string> warnings_;
};

}  // namespace rayknit::pipeline
