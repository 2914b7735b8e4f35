#include "rayknit/pipeline/workspace/commit_journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <set>

#include "rayknit/core/error.h"

namespace rayknit::pipeline {
namespace {

// The journal has a manifest's syntax. A record's owner is one of these actions, and its signature is that of the file
// that the action replaces. One more record names the work directory.
constexpr std::string_view journal_name = ".rayknit-commit";
const char* const install_action = "install";
const char* const remove_action = "remove";
const char* const work_directory_entry = "work-directory";

[[noreturn]] void throw_write_error(const Path& path, const std::error_code& error) {
  throw Error(fmt::format("{}: cannot write it: {}", path.string(), error.message()));
}

void move_file(const Path& source, const Path& target) {
  std::error_code error;
  rename(source, target, error);
  if (error == std::errc::cross_device_link) {
    // A subdirectory of the output is a link to another file system.
    const Path copy = fmt::format("{}.{}.partial", target.string(), getpid());
    if (copy_file(source, copy, std::filesystem::copy_options::overwrite_existing, error)) rename(copy, target, error);
  }
  if (error) throw_write_error(target, error);
}

/// Every step may be repeated. A file that has changed since the journal was written is left as it is.
void apply_journal(const Threads& threads, const Path& directory, const Manifest& journal) {
  Path work_directory;
  std::vector<const Manifest::value_type*> steps;
  for (const auto& entry : journal) {
    if (entry.second.owner == work_directory_entry) {
      work_directory = directory / entry.first;
    } else {
      steps.push_back(&entry);
    }
  }
  const Path staged_manifest = work_directory / manifest_name;
  if (!work_directory.empty() && exists(staged_manifest)) {
    const Manifest previous_manifest = read_manifest_file(directory / manifest_name);
    threads.for_each(steps.size(), [&](std::size_t i) {
      const auto& [name, step] = *steps[i];
      const Path source = get_staged_output_directory(work_directory) / name;
      const Path target = directory / name;
      if (get_file_signature(target).value_or(step.signature) != step.signature) return;
      if (step.owner == remove_action) {
        remove(target);
      } else if (exists(source)) {
        // ext4 writes a file to disk when it is renamed over another. That protects a user's file against a power
        // loss, and would only slow down a result that can be recomputed.
        if (previous_manifest.contains(name)) remove(target);
        move_file(source, target);
      }
    });
    if (std::filesystem::is_empty(staged_manifest)) {
      remove(directory / manifest_name);
    } else {
      move_file(staged_manifest, directory / manifest_name);
    }
  }
  remove(directory / journal_name);
}

}  // namespace

CommitLock::CommitLock(const Path& directory) : descriptor_(open(directory.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ >= 0) flock(descriptor_, LOCK_EX);
}

CommitLock::~CommitLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

void apply_commit(const Threads& threads, const Path& directory, const Path& work_directory, const CommitPlan& plan) {
  Manifest journal = {{work_directory.lexically_relative(directory).string(), {work_directory_entry}}};
  std::set<Path> parents;
  for (const auto& [action, names] :
       {std::pair(install_action, &plan.installed_files), {remove_action, &plan.removed_files}}) {
    for (const std::string& name : *names) {
      journal[name] = {action, get_file_signature(directory / name).value_or(FileSignature{})};
      parents.insert((directory / name).parent_path());
    }
  }
  // Whatever can fail is done before the first file is replaced.
  for (const Path& parent : parents) {
    std::error_code error;
    create_directories(parent, error);
    if (!error && access(parent.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
    if (error) throw_write_error(parent, error);
  }
  write_file(work_directory / manifest_name, format_manifest(plan.manifest));
  write_file(work_directory / journal_name, format_manifest(journal));
  move_file(work_directory / journal_name, directory / journal_name);
  apply_journal(threads, directory, journal);
}

bool has_interrupted_commit(const Path& directory) {
  std::error_code is_absent;
  return exists(directory / journal_name, is_absent);
}

void complete_interrupted_commit(const Threads& threads, const Path& directory) {
  if (!has_interrupted_commit(directory)) return;
  const CommitLock lock(directory);
  apply_journal(threads, directory, read_manifest_file(directory / journal_name));
}

}  // namespace rayknit::pipeline
