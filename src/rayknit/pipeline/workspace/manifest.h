#pragma once

// The list of the files that rayknit wrote into a directory.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "rayknit/io/file.h"

namespace rayknit::pipeline {

inline constexpr std::string_view manifest_name = ".rayknit-manifest";

struct FileSignature {
  std::uint64_t size = 0;
  std::int64_t mtime_ns = 0;

  bool operator==(const FileSignature&) const = default;
};

/// Returns the signature of the regular file at `path`, or nullopt if there is none. Follows symbolic links.
std::optional<FileSignature> get_file_signature(const Path& path);

/// Returns whether `owner` is a stage. An owner with a colon, such as "adjust:a.bal", is an output that the user named.
inline bool is_stage_owner(std::string_view owner) { return !owner.contains(':'); }

struct FileRecord {
  /// The stage or command that wrote the file.
  std::string owner;
  FileSignature signature = {};
  /// From io::hash_file(); zero if unknown. It identifies the file after a copy has changed its mtime.
  std::uint64_t content_hash = 0;
};

/// Records by file name, relative to the directory.
using Manifest = std::map<std::string, FileRecord>;

/// Returns whether the file at `path` exists and has the recorded contents.
bool is_unmodified(const Path& path, const FileRecord& record);

/// Returns one line of a manifest file: `hash size mtime_ns "owner" "name"`.
std::string format_record(const std::string& name, const FileRecord& record);
std::string format_manifest(const Manifest& manifest);

/// Reads the records of a manifest file up to the first damaged line; an absent file has none. Of two records with one
/// name, the later one is kept. Names that lead out of the directory are ignored.
Manifest read_manifest_file(const Path& path);

/// Reads the manifest of `directory`. Release 0.1 wrote none, so its results are identified by infer_manifest().
Manifest read_manifest(const Path& directory);

}  // namespace rayknit::pipeline
