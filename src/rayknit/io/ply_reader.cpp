#include "rayknit/io/ply_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <sstream>
#include <utility>

#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/input_file.h"

namespace rayknit::io {

enum class PlyType { int8, uint8, int16, uint16, int32, uint32, float32, float64 };

}  // namespace rayknit::io

namespace rayknit {
namespace {

struct PlyTypeInfo {
  /// The format has two names for each type.
  std::string_view name, sized_name;
  std::size_t size;
};
/// The rows are in the order of PlyType.
constexpr std::array<PlyTypeInfo, 8> ply_types = {{{"char", "int8", 1},
                                                   {"uchar", "uint8", 1},
                                                   {"short", "int16", 2},
                                                   {"ushort", "uint16", 2},
                                                   {"int", "int32", 4},
                                                   {"uint", "uint32", 4},
                                                   {"float", "float32", 4},
                                                   {"double", "float64", 8}}};

std::size_t get_ply_type_size(io::PlyType type) { return ply_types[static_cast<std::size_t>(type)].size; }

template <class T>
T load_unaligned(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

double load_ply_value(io::PlyType type, const std::byte* bytes) {
  switch (type) {
    case io::PlyType::int8: return load_unaligned<std::int8_t>(bytes);
    case io::PlyType::uint8: return load_unaligned<std::uint8_t>(bytes);
    case io::PlyType::int16: return load_unaligned<std::int16_t>(bytes);
    case io::PlyType::uint16: return load_unaligned<std::uint16_t>(bytes);
    case io::PlyType::int32: return load_unaligned<std::int32_t>(bytes);
    case io::PlyType::uint32: return load_unaligned<std::uint32_t>(bytes);
    case io::PlyType::float32: return load_unaligned<float>(bytes);
    default: return load_unaligned<double>(bytes);
  }
}

}  // namespace

struct PlyReader::Parser {
  struct VertexProperty {
    io::PlyType type;
    /// The byte offset within a vertex record.
    std::size_t offset;
  };
  struct FaceProperty {
    /// The type of a list's length. It is unset for a scalar.
    std::optional<io::PlyType> count_type;
    io::PlyType type;
    bool is_vertex_list;
  };

  /// Parses and validates the header.
  explicit Parser(const Path& path);
  [[nodiscard]] io::PlyType parse_type(const std::string& name) const;
  /// `tokens` continues after `type_name`, the first argument of a `property` line.
  void add_vertex_property(const std::string& type_name, std::istream& tokens);
  void add_face_property(const std::string& type_name, std::istream& tokens);
  [[nodiscard]] PlyVertex decode_vertex(const std::byte* record) const;
  /// Appends the triangles of a face whose `index_count` vertex indices start at `indices`.
  void append_face(std::size_t face_index, io::PlyType type, const std::byte* indices, std::size_t index_count,
                   Array<Triangle>& triangles) const;

  [[noreturn]] void throw_error(std::string_view cause) const {
    io::throw_file_error(file.get_path(), fmt::format("{}; export it again as binary PLY", cause));
  }

  io::InputFile file;
  std::size_t data_offset = 0, vertex_bytes = 0, vertex_count = 0, face_count = 0;
  /// A face has at least this size, which is that of a triangle.
  std::size_t min_face_bytes = 0;
  /// The three components each of the position, the normal and the color.
  std::array<std::optional<VertexProperty>, 9> vertex_properties{};
  std::vector<FaceProperty> face_properties;
};

PlyReader::Parser::Parser(const Path& path) : file(path) {
  std::string header(std::min<std::size_t>(file.size(), 1 << 14), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(header)));
  data_offset = header.find('\n', header.find("end_header")) + 1;
  if (!header.starts_with("ply") || data_offset == 0) throw_error("it has no PLY header");
  std::istringstream lines(header.substr(0, data_offset));
  std::string element;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream tokens(line);
    tokens.imbue(std::locale::classic());
    std::string keyword, argument;
    tokens >> keyword >> argument;
    if (keyword == "format" && argument != "binary_little_endian")
      throw_error(fmt::format("its format is '{:.40}', not binary_little_endian", argument));
    if (keyword == "element") {
      if (element.empty() != (argument == "vertex") || (argument == "face" && element != "vertex"))
        throw_error(
            fmt::format("the element '{:.40}' is out of order: vertex must be first, and face second", argument));
      element = argument;
      if (element == "vertex") tokens >> vertex_count;
      if (element == "face") tokens >> face_count;
      if (!tokens) throw_error(fmt::format("the element '{:.40}' has no count", element));
    }
    if (keyword == "property" && element == "vertex") add_vertex_property(argument, tokens);
    if (keyword == "property" && element == "face") add_face_property(argument, tokens);
  }
  if (!vertex_properties[0] || !vertex_properties[1] || !vertex_properties[2])
    throw_error("its vertices lack x, y or z");
  if (face_count > 0 && std::ranges::count(face_properties, true, &FaceProperty::is_vertex_list) != 1)
    throw_error("its faces must have one list named vertex_indices or vertex_index");
  const std::size_t data_bytes = file.size() - data_offset;
  if (vertex_count > data_bytes / vertex_bytes ||
      (face_count > 0 && face_count > (data_bytes - vertex_count * vertex_bytes) / min_face_bytes)) {
    throw_error(fmt::format("it is truncated: {} bytes cannot contain {} vertices and {} faces", data_bytes,
                            vertex_count, face_count));
  }
}

io::PlyType PlyReader::Parser::parse_type(const std::string& name) const {
  const auto* const entry = std::ranges::find_if(
      ply_types, [&](const PlyTypeInfo& type) { return type.name == name || type.sized_name == name; });
  if (entry == ply_types.end())
    throw_error(fmt::format("a property has the type '{:.40}', which is not a PLY scalar type", name));
  return static_cast<io::PlyType>(entry - ply_types.begin());
}

void PlyReader::Parser::add_vertex_property(const std::string& type_name, std::istream& tokens) {
  constexpr std::array<std::string_view, 9> names = {"x", "y", "z", "nx", "ny", "nz", "red", "green", "blue"};
  const io::PlyType type = parse_type(type_name);
  std::string name;
  tokens >> name;
  // PMVS names the color diffuse_red, diffuse_green and diffuse_blue.
  if (constexpr std::string_view prefix = "diffuse_"; name.starts_with(prefix)) name.erase(0, prefix.size());
  if (const auto* const entry = std::ranges::find(names, name); entry != names.end())
    vertex_properties.at(entry - names.begin()) = {.type = type, .offset = vertex_bytes};
  vertex_bytes += get_ply_type_size(type);
}

void PlyReader::Parser::add_face_property(const std::string& type_name, std::istream& tokens) {
  if (type_name != "list") {
    face_properties.push_back({.count_type = std::nullopt, .type = parse_type(type_name), .is_vertex_list = false});
    min_face_bytes += get_ply_type_size(face_properties.back().type);
    return;
  }
  std::string count_type_name, item_type_name, name;
  tokens >> count_type_name >> item_type_name >> name;
  const io::PlyType count_type = parse_type(count_type_name), type = parse_type(item_type_name);
  const bool is_vertex_list = name == "vertex_indices" || name == "vertex_index";
  face_properties.push_back({.count_type = count_type, .type = type, .is_vertex_list = is_vertex_list});
  min_face_bytes += get_ply_type_size(count_type) + (is_vertex_list ? 3 * get_ply_type_size(type) : 0);
}

PlyVertex PlyReader::Parser::decode_vertex(const std::byte* record) const {
  const auto get_value = [&](std::size_t i) {
    const auto& property = vertex_properties.at(i);
    return property ? load_ply_value(property->type, record + property->offset) : 0;
  };
  const auto get_channel = [&](std::size_t i) -> unsigned {
    const auto& property = vertex_properties.at(i);
    if (!property) return 128;
    // Floating-point colors range from 0 to 1, and 16-bit colors to 65535.
    const bool is_float = property->type == io::PlyType::float32 || property->type == io::PlyType::float64;
    const double level = get_value(i) * (is_float ? 255 : property->type == io::PlyType::uint16 ? 1. / 257 : 1);
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): the level is positive, and lround() is a library call.
    return level > 0 ? static_cast<unsigned>(std::min(level, 255.) + 0.5) : 0;
  };
  const Vec3d position{get_value(0), get_value(1), get_value(2)};
  if (!std::isfinite(norm(position)))
    throw_error(fmt::format("the position ({}, {}, {}) is not finite", position.x, position.y, position.z));
  return {.position = position,
          .normal = cast<float>(Vec3d{get_value(3), get_value(4), get_value(5)}),
          .colour = rgba(get_channel(6), get_channel(7), get_channel(8))};
}

PlyReader::PlyReader(const Path& path) : parser_(std::make_unique<const Parser>(path)) {}

PlyReader::~PlyReader() = default;

std::vector<PlyVertex> PlyReader::vertices(const Threads& threads, std::size_t max_count) const {
  const std::size_t vertex_count = parser_->vertex_count, vertex_bytes = parser_->vertex_bytes;
  std::vector<PlyVertex> samples(std::min(max_count, vertex_count));
  // Each sample has a hashed offset within its stratum, since a fixed stride would select columns of the images.
  const double stride =
      static_cast<double>(vertex_count) / static_cast<double>(std::max<std::size_t>(samples.size(), 1));
  const auto get_vertex_index = [&](std::size_t i) {
    const auto stratum_begin = static_cast<std::size_t>(static_cast<double>(i) * stride);
    return std::min(stratum_begin + (i * 0x9e3779b97f4a7c15 >> 32) % static_cast<std::size_t>(stride),
                    vertex_count - 1);
  };
  // A system call takes as long as copying a few kilobytes, so dense samples are read as one range.
  const bool reads_each_sample = stride * static_cast<double>(vertex_bytes) > 2048;
  threads.for_each_chunk(samples.size(), 1024, [&](std::size_t begin, std::size_t end) {
    std::vector<std::byte> records;
    for (std::size_t i = begin, first_vertex = 0; i < end; ++i) {
      if (reads_each_sample || i == begin) {
        first_vertex = get_vertex_index(i);
        records.resize((get_vertex_index(reads_each_sample ? i : end - 1) + 1 - first_vertex) * vertex_bytes);
        parser_->file.read_at(parser_->data_offset + first_vertex * vertex_bytes, records);
      }
      samples[i] = parser_->decode_vertex(&records[(get_vertex_index(i) - first_vertex) * vertex_bytes]);
    }
  });
  return samples;
}

std::size_t PlyReader::get_vertex_count() const { return parser_->vertex_count; }

std::vector<PlyVertex> PlyReader::read_vertex_range(std::size_t first_index, std::size_t count) const {
  const std::size_t vertex_bytes = parser_->vertex_bytes;
  std::vector<std::byte> records(count * vertex_bytes);
  parser_->file.read_at(parser_->data_offset + first_index * vertex_bytes, records);
  std::vector<PlyVertex> range(count);
  for (std::size_t i = 0; i < count; ++i) range[i] = parser_->decode_vertex(&records[i * vertex_bytes]);
  return range;
}

void PlyReader::Parser::append_face(std::size_t face_index, io::PlyType type, const std::byte* indices,
                                    std::size_t index_count, Array<Triangle>& triangles) const {
  const auto require = [&](bool condition) {
    if (condition) return;
    throw_error(
        fmt::format("face {} is not a triangle or polygon with vertex indices below {}", face_index, vertex_count));
  };
  const auto get_index = [&](std::size_t i) {
    const double index = load_ply_value(type, indices + i * get_ply_type_size(type));
    require(index >= 0 && index < static_cast<double>(std::min<std::size_t>(vertex_count, INT32_MAX)));
    return static_cast<std::int32_t>(index);
  };
  require(index_count >= 3);
  for (std::size_t i = 2; i < index_count; ++i) triangles.push_back({get_index(0), get_index(i - 1), get_index(i)});
}

Array<Triangle> PlyReader::triangles() const {
  const Parser& parser = *parser_;
  const std::shared_ptr<const char> contents = parser.file.map_contents();
  auto remaining_bytes = std::as_bytes(std::span(contents.get(), parser.file.size()))
                             .subspan(parser.data_offset + parser.vertex_count * parser.vertex_bytes);
  Array<Triangle> result;
  result.reserve(parser.face_count);
  for (std::size_t face_index = 0; face_index < parser.face_count; ++face_index) {
    // The count is a double, so that a corrupt one is compared before it is converted.
    const auto consume_values = [&](io::PlyType type, double count) {
      const double byte_count = count * static_cast<double>(get_ply_type_size(type));
      if (!(byte_count >= 0 && byte_count <= static_cast<double>(remaining_bytes.size())))
        parser.throw_error(fmt::format("it is truncated or corrupt at face {} of {}", face_index, parser.face_count));
      return std::exchange(remaining_bytes, remaining_bytes.subspan(static_cast<std::size_t>(byte_count))).data();
    };
    for (const auto& [count_type, type, is_vertex_list] : parser.face_properties) {
      const double count = count_type ? load_ply_value(*count_type, consume_values(*count_type, 1)) : 1;
      const std::byte* const values = consume_values(type, count);
      if (is_vertex_list) parser.append_face(face_index, type, values, static_cast<std::size_t>(count), result);
    }
  }
  return result;
}

PlyMesh make_ply_mesh(std::span<const PlyVertex> vertices, Array<Triangle> triangles, Vec3d origin) {
  PlyMesh result;
  result.mesh.origin = origin;
  result.mesh.triangles = std::move(triangles);
  result.mesh.vertices.reserve(vertices.size());
  // The comparison is bitwise, so that the sign of a zero is preserved too.
  using PositionBits = std::array<std::uint64_t, 3>;
  bool is_exact = true;
  for (const PlyVertex& vertex : vertices) {
    const Vec3f offset = cast<float>(vertex.position - origin);
    result.mesh.vertices.push_back({.position = offset, .colour = vertex.colour});
    is_exact = is_exact && std::bit_cast<PositionBits>(origin + cast<double>(offset)) ==
                               std::bit_cast<PositionBits>(vertex.position);
  }
  if (!is_exact) {
    result.precise_positions.resize(vertices.size());
    std::ranges::transform(vertices, result.precise_positions.begin(), &PlyVertex::position);
  }
  return result;
}

}  // namespace rayknit
