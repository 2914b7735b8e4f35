#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rayknit/core/threads.h"
#include "rayknit/io/file/directory_lock.h"
#include "rayknit/pipeline/workspace/commit_journal.h"

namespace rayknit::pipeline {

struct TransactionOptions {
  /// Transactions of one name in one directory exclude each other.
  std::string name;
  /// Allows replacing inputs, edited results, other programs' files, FIFOs and sockets; never a device or a directory.
  bool overwrite = false;
  /// The files that the command reads.
  std::vector<Path> input_files = {};
  /// If set, the caller locks, creates and removes this directory, and may resume the files that are staged in it.
  Path work_directory = {};
};

/// Changes the files of a directory all at once or not at all. Results are written into a staging directory, and
/// commit() moves them into place; without that call, the directory stays as it was. The directory's manifest lists
/// each file that a transaction wrote, and only such files, while they are unmodified, are replaced or removed.
///
/// Names are relative to the directory. One that ends in '/', or is empty, stands for all files below it.
/// An owner is the stage or command that a file belongs to. With several ranks, only the root makes a transaction.
class OutputTransaction {
 public:
  /// Creates `directory` if necessary, and removes it again unless something is committed.
  /// Throws Error if it is not writable, and InputError if a later release wrote it.
  OutputTransaction(const Threads& threads, const Path& directory, TransactionOptions options);
  OutputTransaction(const OutputTransaction&) = delete;
  OutputTransaction& operator=(const OutputTransaction&) = delete;
  ~OutputTransaction();

  /// Declares outputs. Staged files that are not declared are discarded, and a declared file that is not staged is
  /// removed. Throws InputError if an existing file may not be replaced, or if a declared directory has files and
  /// `owner` has written none. Call it before long work; commit() checks each file again.
  void declare(const std::string& owner, std::span<const Path> names);

  /// Declares files that the user asked to have rewritten in place. They are not checked, and stay the user's files.
  void declare_in_place(std::span<const Path> names);

  /// Makes commit() remove the files of `owner` that it does not replace. Edited files and inputs stay.
  void invalidate(const std::string& owner);

  /// Treats existing files that the manifest does not list as results of `owner`. Only for results of release 0.1.
  void adopt(const std::string& owner, std::span<const Path> names);

  /// Returns why the file `name` may not be replaced by `owner`, or nullopt if it may.
  [[nodiscard]] std::optional<std::string> find_conflict(const std::string& owner, const std::string& name) const;

  /// Returns the directory's manifest as it was before this transaction.
  [[nodiscard]] const Manifest& get_manifest() const { return manifest_; }

  /// Returns the directory in which results are written, under their final relative names.
  [[nodiscard]] Path get_staging_directory() const { return get_staged_output_directory(options_.work_directory); }

  /// Returns a warning for each stale file that was kept because it is edited.
  std::vector<std::string> commit();

 private:
  [[nodiscard]] bool is_input(const Path& path) const;
  void require_no_conflict(const std::string& owner, const std::string& name) const;
  void check_directory(const std::string& owner, const std::string& prefix) const;
  /// Returns the owner under which a staged file is declared, or null.
  [[nodiscard]] const std::string* find_owner(const std::string& name) const;
  /// Returns the records of the staged files that are declared, and creates the staged empty directories.
  [[nodiscard]] Manifest collect_staged_files() const;

  const Threads& threads_;
  Path directory_;
  TransactionOptions options_;
  /// Set if the transaction manages its own work directory.
  std::optional<io::DirectoryLock> lock_;
  Manifest manifest_, adopted_files_;
  /// The owner of each declared name; empty for a file that is rewritten in place.
  std::map<std::string, std::string> declared_owners_;
  std::set<std::string> invalidated_owners_;
  /// The device and inode numbers of the input files, once they are needed.
  mutable std::optional<std::set<std::pair<std::uint64_t, std::uint64_t>>> input_identities_;
};

}  // namespace rayknit::pipeline
