#include "rayknit/io/file/text_writer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "rayknit/io/file/compression.h"

namespace rayknit::io {

TextWriter::TextWriter(const Threads& threads, const OutputFile& file, Compression compression)
    : threads_(threads),
      file_(file),
      is_compressed_(compression == Compression::by_suffix && has_compression_suffix(file.get_path())) {}

void TextWriter::write(std::string_view text) {
  std::string chunk(text);
  write_chunks({&chunk, 1});
}

void TextWriter::write_records(std::size_t record_count,
                               const std::function<void(std::string&, std::size_t)>& append_record,
                               std::size_t chunk_size) {
  std::vector<std::string> chunks(8 * static_cast<std::size_t>(threads_.count()));
  const std::size_t batch_size = chunk_size * chunks.size();
  for (std::size_t first_record = 0; first_record < record_count; first_record += batch_size) {
    for (std::string& chunk : chunks) chunk.clear();
    const auto format_chunk = [&](std::size_t begin, std::size_t end) {
      // A local string avoids false sharing between the size fields of adjacent strings.
      std::string text = std::move(chunks[begin / chunk_size]);
      for (std::size_t i = begin; i < end; ++i) append_record(text, first_record + i);
      chunks[begin / chunk_size] = std::move(text);
    };
    threads_.for_each_chunk(std::min(record_count - first_record, batch_size), chunk_size, format_chunk);
    write_chunks(chunks);
  }
}

void TextWriter::write_chunks(std::span<std::string> chunks) {
  if (is_compressed_) {
    threads_.for_each(chunks.size(), [&](std::size_t i) {
      if (!chunks[i].empty()) chunks[i] = compress_text(file_.get_path(), chunks[i]);
    });
  }
  std::vector<std::size_t> offsets;
  for (const std::string& chunk : chunks) offsets.push_back(std::exchange(end_offset_, end_offset_ + chunk.size()));
  threads_.for_each(chunks.size(),
                    [&](std::size_t i) { file_.write_at(offsets[i], std::as_bytes(std::span(chunks[i]))); });
}

}  // namespace rayknit::io
