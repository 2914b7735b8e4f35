#pragma once

#include <functional>
#include <span>
#include <string>

#include "rayknit/core/threads.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit::io {

/// Writes text sequentially to a file, which the caller commits.
class TextWriter {
 public:
  enum class Compression {
    /// The text is compressed if the file's name ends in .gz, .bz2 or .xz.
    by_suffix,
    none
  };
  static constexpr std::size_t default_chunk_size = 4096;

  TextWriter(const Threads& threads, const OutputFile& file, Compression compression = Compression::by_suffix);

  void write(std::string_view text);
  /// Calls append_record(text, i) for each i below `record_count`, on several threads, and writes the appended text in
  /// the order of i. One task formats `chunk_size` records.
  void write_records(std::size_t record_count, const std::function<void(std::string&, std::size_t)>& append_record,
                     std::size_t chunk_size = default_chunk_size);

 private:
  /// Each chunk is compressed as a separate stream, so that chunks are compressed in parallel.
  void write_chunks(std::span<std::string> chunks);

  const Threads& threads_;
  const OutputFile& file_;
  bool is_compressed_;
  std::size_t end_offset_ = 0;
};

}  // namespace rayknit::io
