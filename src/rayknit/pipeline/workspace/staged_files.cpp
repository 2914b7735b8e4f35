#include "rayknit/pipeline/workspace/staged_files.h"

#include <fmt/format.h>

#include <fstream>
#include <mutex>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/file_hash.h"
#include "rayknit/pipeline/workspace/commit_journal.h"

namespace rayknit::pipeline {

StagedFileLog::StagedFileLog(Path work_directory, int rank)
    : work_directory_(std::move(work_directory)), path_(work_directory_ / fmt::format("staged-{}.log", rank)) {}

void StagedFileLog::append(std::span<const Path> names) const {
  for (const Path& name : names)
    append_hashed(name, io::hash_file(get_staged_output_directory(work_directory_) / name));
}

void StagedFileLog::append_hashed(const Path& name, std::uint64_t content_hash) const {
  const FileSignature signature = get_file_signature(get_staged_output_directory(work_directory_) / name).value();
  const std::string line = format_record(name.lexically_normal().string(), {"", signature, content_hash});
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  // A write error is ignored: a file without a record is hashed or written again.
  std::ofstream(path_, std::ios::app) << line;
}

Manifest StagedFileLog::read() const {
  Manifest records;
  for (const Path& log : io::DirectoryListing(work_directory_).list_matching("staged-", {".log"})) {
    for (auto& [name, record] : read_manifest_file(log)) {
      if (get_file_signature(get_staged_output_directory(work_directory_) / name) == record.signature)
        records[name] = std::move(record);
    }
  }
  return records;
}

}  // namespace rayknit::pipeline
