#include "rayknit/io/las.h"

#include <fmt/format.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <mutex>
#include <optional>
#include <vector>

#include "rayknit/core/partition.h"
#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/output_file.h"

namespace rayknit::io {
namespace {

constexpr double las_scale = 0.001;

#pragma pack(push, 1)
struct LasFileHeader {
  char signature[4] = {'L', 'A', 'S', 'F'};
  std::uint16_t file_source_id = 0;
  /// Bit 4 says that the coordinate reference system is WKT.
  std::uint16_t global_encoding = 1 << 4;
  std::uint8_t project_id[16] = {};
  std::uint8_t version_major = 1, version_minor = 4;
  char system_identifier[32] = "OTHER";
  char generating_software[32] = "rayknit";
  /// The date is left out, so that the same cloud gives the same bytes.
  std::uint16_t creation_day = 0, creation_year = 0;
  std::uint16_t header_bytes = 375;
  std::uint32_t point_offset = 0, record_count = 1;
  std::uint8_t point_format = 7;
  std::uint16_t point_bytes = 36;
  std::uint32_t legacy_point_counts[6] = {};
  double scale[3] = {las_scale, las_scale, las_scale}, offset[3] = {};
  /// The maximum and then the minimum of each axis.
  double limits[3][2] = {};
  std::uint64_t waveform_offset = 0, extended_record_offset = 0;
  std::uint32_t extended_record_count = 0;
  std::uint64_t point_count = 0, point_counts_by_return[15] = {};
};

struct LasWktRecordHeader {
  std::uint16_t reserved = 0;
  char user_id[16] = "LASF_Projection";
  std::uint16_t record_id = 2112, byte_count = 0;
  char description[32] = "OGC coordinate system WKT";
};

struct LasPointRecord {
  std::int32_t coordinates[3] = {};
  std::uint16_t intensity = 0;
  /// The point is the first of one return.
  std::uint8_t returns = 0x11;
  std::uint8_t flags = 0, classification = 0, user_data = 0;
  std::int16_t scan_angle = 0;
  std::uint16_t source_id = 0;
  double gps_time = 0;
  std::uint16_t color[3] = {};
};
#pragma pack(pop)

static_assert(sizeof(LasFileHeader) == 375 && sizeof(LasWktRecordHeader) == 54 && sizeof(LasPointRecord) == 36);

/// The range of the stored integers on each axis.
struct LasLimits {
  std::array<std::int32_t, 3> low{INT32_MAX, INT32_MAX, INT32_MAX}, high{INT32_MIN, INT32_MIN, INT32_MIN};

  void add_range(int axis, std::int32_t first, std::int32_t last) {
    low[axis] = min(low[axis], first);
    high[axis] = max(high[axis], last);
  }
};

LasPointRecord encode_las_point(const Path& path, const LasPoint& point, Vec3d offset, LasLimits& limits) {
  const auto [x, y, z] = (1 / las_scale) * (point.position - offset);
  LasPointRecord record;
  for (int axis = 0; const double value : {x, y, z}) {
    if (!(abs(value) < INT32_MAX)) {
      throw_file_error(path, fmt::format("the point ({}, {}, {}) is too far from the others for 32-bit coordinates",
                                         point.position.x, point.position.y, point.position.z));
    }
    const auto rounded = static_cast<std::int32_t>(value + std::copysign(0.5, value));
    limits.add_range(axis, rounded, rounded);
    record.coordinates[axis] = rounded;
    record.color[axis] = 257 * (point.color >> 8 * axis & 255);
    ++axis;
  }
  return record;
}

/// A file into which each rank writes its own byte ranges. It appears under its name at commit().
class SharedOutputFile {
 public:
  /// All ranks must construct it, and call commit().
  SharedOutputFile(const Communicator& communicator, const Path& path)
      : communicator_(communicator), path_(path), shared_path_(path.string() + ".0.partial") {
    if (communicator.size() == 1) {
      local_file_.emplace(path);
      return;
    }
    if (communicator.is_root()) OutputFile(shared_path_).commit();
    communicator.barrier();
  }

  /// This method is thread-safe.
  void write_at(std::size_t offset, std::span<const std::byte> bytes) const {
    if (local_file_) return local_file_->write_at(offset, bytes);
    // A network file system sends the bytes, and reports errors, when a file is closed.
    std::ofstream stream(shared_path_, std::ios::binary | std::ios::in);
    stream.seekp(static_cast<std::streamoff>(offset))
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    stream.close();
    if (!stream) throw_write_error(path_, errno != 0 ? errno : EIO);
  }

  void commit() {
    if (local_file_) return local_file_->commit();
    communicator_.barrier();
    if (communicator_.is_root() && std::rename(shared_path_.c_str(), path_.c_str()) != 0)
      throw_write_error(path_, errno);
  }

 private:
  const Communicator& communicator_;
  Path path_, shared_path_;
  std::optional<OutputFile> local_file_;
};

void set_las_limits(const Communicator& communicator, const LasLimits& limits, LasFileHeader& header) {
  for (int axis = 0; axis < 3 && header.point_count > 0; ++axis) {
    std::array minima = {-1. * limits.high[axis], 1. * limits.low[axis]};
    communicator.all_reduce_min(minima);
    header.limits[axis][0] = header.offset[axis] - las_scale * minima[0];
    header.limits[axis][1] = header.offset[axis] + las_scale * minima[1];
  }
}

}  // namespace

void write_las(const Threads& threads, const Path& path, const LasHeader& header,
               const std::function<void(std::size_t, std::span<LasPoint>)>& read_points,
               const Communicator& communicator) {
  // A chunk's points and records stay in the core's cache. It has whole pages, so no two ranks write the same one.
  constexpr std::size_t chunk_bytes = 1 << 18, record_bytes = sizeof(LasPointRecord);
  const std::span wkt(header.wkt.c_str(), header.wkt.size() + 1);
  if (wkt.size() > UINT16_MAX)
    throw_file_error(path, fmt::format("the WKT of `crs` has {} bytes, and LAS allows 65,534", header.wkt.size()));
  const LasWktRecordHeader record_header{.byte_count = static_cast<std::uint16_t>(wkt.size())};
  LasFileHeader file_header{
      .point_offset = static_cast<std::uint32_t>(sizeof(LasFileHeader) + sizeof record_header + wkt.size()),
      .offset = {header.offset.x, header.offset.y, header.offset.z},
      .point_count = header.point_count,
      .point_counts_by_return = {header.point_count}};

  SharedOutputFile file(communicator, path);
  LasLimits limits;
  std::mutex limits_mutex;
  const std::size_t point_offset = file_header.point_offset,
                    file_bytes = point_offset + header.point_count * record_bytes;
  const RankRange chunks = get_rank_range(communicator, (file_bytes + chunk_bytes - 1) / chunk_bytes);
  threads.for_each(chunks.end - chunks.begin, [&](std::size_t i) {
    // These offsets are relative to the first record.
    const std::size_t begin = max((chunks.begin + i) * chunk_bytes, point_offset) - point_offset;
    const std::size_t end = min((chunks.begin + i + 1) * chunk_bytes, file_bytes) - point_offset;
    if (begin == end) return;
    std::vector<LasPoint> points((end + record_bytes - 1) / record_bytes - begin / record_bytes);
    read_points(begin / record_bytes, points);
    std::vector<LasPointRecord> records;
    records.reserve(points.size());
    LasLimits chunk_limits;
    for (const LasPoint& point : points) records.push_back(encode_las_point(path, point, header.offset, chunk_limits));
    file.write_at(point_offset + begin, std::as_bytes(std::span(records)).subspan(begin % record_bytes, end - begin));
    const std::scoped_lock lock(limits_mutex);
    for (int axis = 0; axis < 3; ++axis) limits.add_range(axis, chunk_limits.low[axis], chunk_limits.high[axis]);
  });

  communicator.barrier();
  set_las_limits(communicator, limits, file_header);
  if (communicator.is_root()) {
    file.write_at(0, std::as_bytes(std::span(&file_header, 1)));
    file.write_at(sizeof file_header, std::as_bytes(std::span(&record_header, 1)));
    file.write_at(sizeof file_header + sizeof record_header, std::as_bytes(wkt));
  }
  file.commit();
}

}  // namespace rayknit::io
