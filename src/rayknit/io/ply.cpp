#include "rayknit/io/ply.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "rayknit/io/cloud_encoder.h"
#include "rayknit/io/coordinate_system_text.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit {
namespace {

/// The number of records that one task encodes and writes, chosen so that their bytes stay in the core's cache.
constexpr std::size_t ply_chunk_size = 1 << 15;

/// Copies the first `byte_count` bytes of `value` to `cursor`, and advances it.
template <class T>
void append_binary(std::byte*& cursor, T value, std::size_t byte_count = sizeof(T)) {
  std::memcpy(cursor, &value, byte_count);
  cursor += byte_count;
}

/// Writes consecutive chunks at `end_offset`, in parallel, and advances it. encode_chunk(i, destination) stores the
/// chunk_bytes[i] bytes of chunk i.
void write_ply_chunks(const Threads& threads, const io::OutputFile& file, std::size_t& end_offset,
                      const std::vector<std::size_t>& chunk_bytes, auto encode_chunk) {
  std::vector<std::size_t> offsets(chunk_bytes.size());
  std::exclusive_scan(chunk_bytes.begin(), chunk_bytes.end(), offsets.begin(), end_offset);
  threads.for_each(chunk_bytes.size(), [&](std::size_t i) {
    std::vector<std::byte> bytes(chunk_bytes[i]);
    encode_chunk(i, bytes.data());
    file.write_at(offsets[i], bytes);
  });
  end_offset = std::reduce(chunk_bytes.begin(), chunk_bytes.end(), end_offset);
}

template <class T>
std::vector<std::span<const T>> split_ply_records(std::span<const T> records) {
  std::vector<std::span<const T>> chunks;
  for (std::size_t begin = 0; begin < records.size(); begin += ply_chunk_size)
    chunks.push_back(records.subspan(begin, std::min(ply_chunk_size, records.size() - begin)));
  return chunks;
}

struct PlyHeader {
  std::size_t vertex_count;
  bool has_float_positions;
  CoordinateSystem coordinate_system;
  /// The lines between the position's properties and the color's.
  std::string_view extra_properties = {};
  /// The lines after the vertex element.
  std::string_view extra_elements = {};
};

std::string format_ply_header(const PlyHeader& header) {
  return fmt::format(
      "ply\nformat binary_little_endian 1.0\n{4}element vertex {0}\n"
      "property {1} x\nproperty {1} y\nproperty {1} z\n{2}"
      "property uchar red\nproperty uchar green\nproperty uchar blue\n{3}end_header\n",
      header.vertex_count, header.has_float_positions ? "float" : "double", header.extra_properties,
      header.extra_elements, io::format_coordinate_system_comment("comment", header.coordinate_system));
}

/// Returns the header's size in bytes.
std::size_t write_ply_header(const io::OutputFile& file, const PlyHeader& header) {
  const std::string text = format_ply_header(header);
  file.write_at(0, std::as_bytes(std::span(text)));
  return text.size();
}

std::size_t get_position_bytes(bool has_float_positions) { return has_float_positions ? sizeof(Vec3f) : sizeof(Vec3d); }

void append_position(std::byte*& cursor, Vec3d position, bool has_float_positions) {
  if (has_float_positions) {
    append_binary(cursor, cast<float>(position));
  } else {
    append_binary(cursor, position);
  }
}

template <class T>
void write_fixed_size_records(const Threads& threads, const io::OutputFile& file, std::size_t& end_offset,
                              std::span<const T> records, std::size_t record_bytes, auto encode_record) {
  const auto chunks = split_ply_records(records);
  std::vector<std::size_t> chunk_bytes(chunks.size());
  std::ranges::transform(chunks, chunk_bytes.begin(),
                         [&](std::span<const T> chunk) { return chunk.size() * record_bytes; });
  write_ply_chunks(threads, file, end_offset, chunk_bytes, [&](std::size_t i, std::byte* cursor) {
    for (const T& record : chunks[i]) encode_record(record, cursor);
  });
}

/// Floats suffice if their spacing at each part's origin, which is a camera, is at most a tenth of the resolution.
bool is_float_precision_sufficient(const Cloud& cloud) {
  return std::ranges::all_of(
      cloud.parts, [&](const CloudPart& part) { return norm(part.origin) * 0x1p-23 <= 0.1 * cloud.resolution; });
}

}  // namespace

io::CloudEncoder::CloudEncoder(const Cloud& cloud, std::size_t point_count)
    : has_float_positions_(is_float_precision_sufficient(cloud)),
      header_(format_ply_header({.vertex_count = point_count,
                                 .has_float_positions = has_float_positions_,
                                 .coordinate_system = cloud.coordinate_system,
                                 .extra_properties = "property float nx\nproperty float ny\nproperty float nz\n"})) {}

std::size_t io::CloudEncoder::get_record_bytes() const {
  return get_position_bytes(has_float_positions_) + sizeof(Vec3f) + 3;
}

void io::CloudEncoder::encode_points(Vec3d origin, std::span<const CloudPoint> points, std::byte* records) const {
  const bool has_float_positions = has_float_positions_;
  for (const CloudPoint& point : points) {
    append_position(records, origin + cast<double>(point.position), has_float_positions);
    append_binary(records, point.normal);
    append_binary(records, point.colour, 3);
  }
}

std::size_t io::count_visibility_bytes(std::span<const CloudPoint> points) {
  std::size_t word_count = points.size();
  for (const CloudPoint& point : points) word_count += std::popcount(point.seen_by);
  return word_count * sizeof(std::uint32_t);
}

void io::encode_visibility(std::span<const std::uint32_t> image_indices, std::span<const CloudPoint> points,
                           std::byte* records) {
  for (const CloudPoint& point : points) {
    std::byte* count_field = std::exchange(records, records + sizeof(std::uint32_t));
    std::uint32_t count = 0;
    for (std::uint32_t bits = point.seen_by; bits != 0; bits &= bits - 1, ++count)
      append_binary(records, image_indices[std::countr_zero(bits)]);
    append_binary(count_field, count);
  }
}

bool floats_serve(const Threads& threads, const Mesh& mesh) {
  // Rounding to float moves a point by at most 2^-24 of its distance from zero.
  const double max_distance = 0.01 * mesh.resolution * 0x1p24;
  const auto is_within_max_distance = [&](const MeshVertex& vertex) {
    const Vec3d position = mesh.origin + cast<double>(vertex.position);
    return dot(position, position) <= max_distance * max_distance;
  };
  const auto chunks = split_ply_records<MeshVertex>(mesh.vertices);
  std::atomic<bool> is_sufficient = true;
  threads.for_each(chunks.size(), [&](std::size_t i) {
    if (!std::ranges::all_of(chunks[i], is_within_max_distance)) is_sufficient = false;
  });
  return is_sufficient;
}

MeshFile::MeshFile(const Path& path, std::size_t vertex_count, std::size_t triangle_count, bool has_float_positions,
                   const CoordinateSystem& coordinate_system)
    : file_(std::make_unique<io::OutputFile>(path)),
      has_float_positions_(has_float_positions),
      vertex_end_offset_(write_ply_header(
          *file_, {.vertex_count = vertex_count,
                   .has_float_positions = has_float_positions,
                   .coordinate_system = coordinate_system,
                   .extra_elements =
                       fmt::format("element face {}\nproperty list uchar int vertex_indices\n", triangle_count)})),
      triangle_end_offset_(vertex_end_offset_ + vertex_count * (get_position_bytes(has_float_positions) + 3)) {}

MeshFile::~MeshFile() = default;

void MeshFile::add(const Threads& threads, const Mesh& tile) {
  write_fixed_size_records<MeshVertex>(
      threads, *file_, vertex_end_offset_, tile.vertices, get_position_bytes(has_float_positions_) + 3,
      [origin = tile.origin, has_float_positions = has_float_positions_](const MeshVertex& vertex, std::byte*& cursor) {
        append_position(cursor, origin + cast<double>(vertex.position), has_float_positions);
        append_binary(cursor, vertex.colour, 3);
      });
  write_fixed_size_records<Triangle>(
      threads, *file_, triangle_end_offset_, tile.triangles, 1 + sizeof(Triangle),
      [offset = written_vertex_count_](const Triangle& indices, std::byte*& cursor) {
        append_binary<std::uint8_t>(cursor, 3);
        append_binary(cursor, Triangle{indices[0] + offset, indices[1] + offset, indices[2] + offset});
      });
  written_vertex_count_ += static_cast<std::int32_t>(tile.vertices.size());
}

void MeshFile::commit() { file_->commit(); }

void write_ply(const Threads& threads, const Path& path, const Cloud& cloud) {
  const io::CloudEncoder encoder(cloud, cloud.size());
  io::OutputFile file(path);
  file.write_at(0, std::as_bytes(std::span(encoder.get_header())));
  std::vector<std::pair<Vec3d, std::span<const CloudPoint>>> chunks;
  std::vector<std::size_t> chunk_bytes;
  for (const CloudPart& part : cloud.parts) {
    for (const std::span points : split_ply_records<CloudPoint>(part.points)) {
      chunks.emplace_back(part.origin, points);
      chunk_bytes.push_back(points.size() * encoder.get_record_bytes());
    }
  }
  std::size_t end_offset = encoder.get_offset(0);
  write_ply_chunks(threads, file, end_offset, chunk_bytes, [&](std::size_t i, std::byte* records) {
    encoder.encode_points(chunks[i].first, chunks[i].second, records);
  });
  file.commit();
}

void write_ply(const Threads& threads, const Path& path, const Mesh& mesh) {
  MeshFile file(path, mesh.vertices.size(), mesh.triangles.size(), floats_serve(threads, mesh), mesh.coordinate_system);
  file.add(threads, mesh);
  file.commit();
}

}  // namespace rayknit
