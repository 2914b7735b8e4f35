#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "rayknit/io/file/input_file.h"

namespace rayknit::io {

/// Reads the entries of a ZIP or ZIP64 file in any order and from several threads, which libarchive cannot. Entries may
/// be stored or deflated. Every error is an InputError with the path and the cause.
class ZipArchive {
 public:
  struct Entry {
    std::size_t header_offset = 0, compressed_size = 0, size = 0;
    std::uint32_t crc = 0;
    std::uint16_t flags = 0, method = 0;
  };
  using EntryMap = std::map<std::string, Entry, std::less<>>;

  explicit ZipArchive(const Path& path);

  /// Maps the name of each file, with / as the separator, to its location.
  [[nodiscard]] const EntryMap& get_entries() const { return entries_; }
  /// Passes the contents of an entry to `consume` in chunks, and then verifies the checksum.
  void read_entry(std::string_view name, const std::function<void(std::string_view)>& consume) const;

 private:
  InputFile file_;
  EntryMap entries_;
};

}  // namespace rayknit::io
