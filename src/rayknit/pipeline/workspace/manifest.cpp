#include "rayknit/pipeline/workspace/manifest.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <sstream>

#include "rayknit/io/file/file_hash.h"
#include "rayknit/pipeline/workspace/migration.h"

namespace rayknit::pipeline {

std::optional<FileSignature> get_file_signature(const Path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileSignature{static_cast<std::uint64_t>(status.st_size),
                       status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

bool is_unmodified(const Path& path, const FileRecord& record) {
  const std::optional<FileSignature> signature = get_file_signature(path);
  if (!signature || signature->size != record.signature.size) return false;
  return signature == record.signature || (record.content_hash != 0 && io::hash_file(path) == record.content_hash);
}

std::string format_record(const std::string& name, const FileRecord& record) {
  std::ostringstream line;
  line.imbue(std::locale::classic());
  line << record.content_hash << ' ' << record.signature.size << ' ' << record.signature.mtime_ns << ' '
       << std::quoted(record.owner) << ' ' << std::quoted(name) << '\n';
  return line.str();
}

std::string format_manifest(const Manifest& manifest) {
  std::string text;
  for (const auto& [name, record] : manifest) text += format_record(name, record);
  return text;
}

Manifest read_manifest_file(const Path& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  Manifest manifest;
  FileRecord record;
  for (std::string name; file >> record.content_hash >> record.signature.size >> record.signature.mtime_ns >>
                         std::quoted(record.owner) >> std::quoted(name);) {
    const Path relative_path = name;
    if (relative_path.is_relative() && !std::ranges::contains(relative_path, "..")) manifest[name] = record;
  }
  return manifest;
}

Manifest read_manifest(const Path& directory) {
  const Path path = directory / manifest_name;
  return exists(path) ? read_manifest_file(path) : infer_manifest(directory);
}

}  // namespace rayknit::pipeline
