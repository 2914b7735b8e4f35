#include "rayknit/pipeline/workspace/output_transaction.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "rayknit/core/error.h"
#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_hash.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/pipeline/workspace/marker.h"
#include "rayknit/pipeline/workspace/staged_files.h"

namespace rayknit::pipeline {
namespace {

std::optional<std::pair<std::uint64_t, std::uint64_t>> get_file_identity(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair<std::uint64_t, std::uint64_t>(status.st_dev, status.st_ino);
}

bool is_directory_name(const std::string& name) { return name.empty() || name.ends_with('/'); }

/// Returns whether the file holds nothing of the user's: it is as it was written, or a power loss has truncated it.
bool is_replaceable(const Path& path, const FileRecord& record) {
  const std::optional<FileSignature> signature = get_file_signature(path);
  const bool is_truncated =
      signature && signature->mtime_ns == record.signature.mtime_ns && signature->size < record.signature.size;
  return is_truncated || is_unmodified(path, record);
}

/// Stages replace each other's files, and any other owner only its own.
bool may_replace_files_of(const std::string& owner, const std::string& previous_owner) {
  return owner == previous_owner || (is_stage_owner(owner) && is_stage_owner(previous_owner));
}

void clear_work_directory(const Path& work_directory) {
  std::error_code is_left_to_next_run;
  for (const Path& path : {get_staged_output_directory(work_directory), work_directory / manifest_name})
    remove_all(path, is_left_to_next_run);
}

}  // namespace

OutputTransaction::OutputTransaction(const Threads& threads, const Path& directory, TransactionOptions options)
    : threads_(threads), directory_(directory.empty() ? "." : directory), options_(std::move(options)) {
  if (std::error_code is_absent; exists(directory_, is_absent) && !is_directory(directory_))
    throw InputError(fmt::format("{}: it is a file, and the output needs a directory", directory_.string()));
  check_workspace_format(directory_);
  if (options_.work_directory.empty()) {
    options_.work_directory =
        directory_ / fmt::format(".rayknit-staging-{:016x}", io::hash_bytes(std::as_bytes(std::span(options_.name))));
    lock_.emplace(options_.work_directory, directory_ / options_.name);
  }
  complete_interrupted_commit(threads_, directory_);
  if (lock_) clear_work_directory(options_.work_directory);
  manifest_ = read_manifest(directory_);
}

OutputTransaction::~OutputTransaction() {
  if (!lock_ || has_interrupted_commit(directory_)) return;
  clear_work_directory(options_.work_directory);
  lock_.reset();
  // The lock removes the directory only if it created it, and not if a killed run did.
  rmdir(options_.work_directory.c_str());
}

bool OutputTransaction::is_input(const Path& path) const {
  if (!input_identities_) {
    input_identities_.emplace();
    for (const Path& input : options_.input_files) {
      if (const auto identity = get_file_identity(input)) input_identities_->insert(*identity);
    }
  }
  const auto identity = get_file_identity(path);
  return identity && input_identities_->contains(*identity);
}

std::optional<std::string> OutputTransaction::find_conflict(const std::string& owner, const std::string& name) const {
  const Path path = directory_ / name;
  std::error_code is_absent;
  if (!exists(symlink_status(path, is_absent))) return std::nullopt;
  const std::filesystem::file_status target = status(path, is_absent);
  if (is_directory(target)) return "it is a directory, and the output is a file; move it, or choose another output";
  if (is_character_file(target) || is_block_file(target)) return "it is a device; choose a regular file as the output";
  if (options_.overwrite || owner.empty() || name == marker_name) return std::nullopt;

  const auto describe = [](std::string_view cause) {
    return fmt::format("{} and would be replaced; move it, choose another output, or set `overwrite`", cause);
  };
  if (!is_regular_file(target)) return describe(exists(target) ? "it is a special file" : "it is a dangling link");
  if (is_input(path)) return describe("it is an input of this command");
  if (std::filesystem::is_empty(path)) return std::nullopt;
  const auto entry = manifest_.find(name);
  if (entry == manifest_.end()) return describe("it was not written by rayknit");
  if (!is_replaceable(path, entry->second)) return describe("it was modified after rayknit wrote it");
  if (!may_replace_files_of(owner, entry->second.owner)) return describe("it is a result of another command");
  return std::nullopt;
}

void OutputTransaction::require_no_conflict(const std::string& owner, const std::string& name) const {
  if (const std::optional<std::string> cause = find_conflict(owner, name))
    throw InputError(fmt::format("{}: {}", (directory_ / name).lexically_normal().string(), *cause));
}

void OutputTransaction::check_directory(const std::string& owner, const std::string& prefix) const {
  const Path path = (directory_ / prefix / "").lexically_normal().parent_path();
  if (exists(path) && !is_directory(path))
    throw InputError(fmt::format("{}: it is a file, and the output needs a directory of that name", path.string()));
  bool has_results = std::ranges::contains(manifest_ | std::views::values, owner, &FileRecord::owner);
  for (auto entry = manifest_.lower_bound(prefix); entry != manifest_.end() && entry->first.starts_with(prefix);
       ++entry) {
    has_results = true;
    require_no_conflict(owner, entry->first);
  }
  if (has_results || options_.overwrite || io::DirectoryListing(directory_ / prefix).list_matching("", {""}).empty())
    return;
  throw InputError(
      fmt::format("{}: its files were not written by rayknit and would be replaced or mixed with the results; choose "
                  "another output, or set `overwrite`",
                  path.empty() ? "." : path.string()));
}

void OutputTransaction::declare(const std::string& owner, std::span<const Path> names) {
  for (const Path& path : names) {
    const std::string name = path.lexically_normal().string();
    if (is_directory_name(name)) {
      check_directory(owner, name);
    } else {
      require_no_conflict(owner, name);
    }
    declared_owners_[name] = owner;
  }
}

void OutputTransaction::declare_in_place(std::span<const Path> names) { declare("", names); }

void OutputTransaction::invalidate(const std::string& owner) { invalidated_owners_.insert(owner); }

void OutputTransaction::adopt(const std::string& owner, std::span<const Path> names) {
  for (const Path& name : names) {
    if (const std::optional<FileSignature> signature = get_file_signature(directory_ / name))
      adopted_files_.try_emplace(name.lexically_normal().string(), owner, *signature);
  }
  manifest_.insert_range(adopted_files_);
}

const std::string* OutputTransaction::find_owner(const std::string& name) const {
  for (std::string key = name;;) {
    if (const auto entry = declared_owners_.find(key); entry != declared_owners_.end()) return &entry->second;
    if (key.empty()) return nullptr;
    // From a/b/c to a/b/, a/ and the empty name.
    key.pop_back();
    key.resize(key.rfind('/') + 1);
  }
}

Manifest OutputTransaction::collect_staged_files() const {
  const Path staging_directory = get_staging_directory();
  const Manifest logged_files = StagedFileLog(options_.work_directory, 0).read();
  Manifest staged_files;
  std::vector<std::string> empty_directories;
  std::error_code is_absent;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(staging_directory, is_absent)) {
    const std::string name = entry.path().lexically_relative(staging_directory).string();
    const std::string* const owner = find_owner(name);
    if (owner == nullptr || io::is_partial_file(entry.path())) continue;
    if (entry.is_directory()) {
      if (std::filesystem::is_empty(entry.path())) empty_directories.push_back(name);
      continue;
    }
    require_no_conflict(*owner, name);
    const auto logged = logged_files.find(name);
    staged_files[name] = {*owner, get_file_signature(entry.path()).value(),
                          logged != logged_files.end() ? logged->second.content_hash : 0};
  }
  for (const std::string& name : empty_directories) create_directories(directory_ / name);
  return staged_files;
}

std::vector<std::string> OutputTransaction::commit() {
  complete_interrupted_commit(threads_, directory_);
  const CommitLock commit_lock(directory_);
  // Another command may have written into the directory, and the user may have edited files, since the declarations.
  manifest_ = read_manifest(directory_);
  manifest_.insert_range(adopted_files_);
  const Manifest staged_files = collect_staged_files();

  CommitPlan plan;
  std::vector<std::string> warnings;
  for (const auto& [name, owner] : declared_owners_) {
    if (is_directory_name(name) || staged_files.contains(name) || !exists(directory_ / name)) continue;
    require_no_conflict(owner, name);
    plan.removed_files.push_back(name);
  }
  for (const auto& [name, record] : manifest_) {
    const Path path = directory_ / name;
    if (staged_files.contains(name) || declared_owners_.contains(name)) continue;
    // The record of a stage's missing file stays, since it tells a later run that the results are incomplete.
    if (!get_file_signature(path) && (invalidated_owners_.contains(record.owner) || !is_stage_owner(record.owner)))
      continue;
    if (invalidated_owners_.contains(record.owner) && !is_input(path)) {
      if (options_.overwrite || is_replaceable(path, record)) {
        plan.removed_files.push_back(name);
        continue;
      }
      warnings.push_back(
          fmt::format("{} belongs to a previous run, and was kept because it was edited", path.string()));
    }
    plan.manifest[name] = record;
  }
  for (const auto& [name, record] : staged_files) {
    plan.installed_files.push_back(name);
    if (!record.owner.empty()) {
      plan.manifest[name] = record;
    } else if (const auto entry = manifest_.find(name);
               entry != manifest_.end() && is_unmodified(directory_ / name, entry->second)) {
      plan.manifest[name] = {entry->second.owner, record.signature};
    }
  }

  std::vector<std::pair<Path, FileRecord*>> unhashed_files;
  for (auto& [name, record] : plan.manifest) {
    const Path path = (staged_files.contains(name) ? get_staging_directory() : directory_) / name;
    if (record.content_hash == 0 && get_file_signature(path) == record.signature)
      unhashed_files.emplace_back(path, &record);
  }
  threads_.for_each(unhashed_files.size(), [&](std::size_t i) {
    unhashed_files[i].second->content_hash = io::hash_file(unhashed_files[i].first, &threads_);
  });

  apply_commit(threads_, directory_, options_.work_directory, plan);
  for (const std::string& name : plan.removed_files) {
    // Stops at the first directory that is not empty, or that this transaction staged.
    Path parent = Path(name).parent_path();
    while (!parent.empty() && !exists(get_staging_directory() / parent) && rmdir((directory_ / parent).c_str()) == 0)
      parent = parent.parent_path();
  }
  return warnings;
}

}  // namespace rayknit::pipeline
