#include "rayknit/io/image_lists.h"

#include <fmt/format.h>

#include <unordered_map>

#include "rayknit/io/file/file_error.h"
#include "rayknit/io/file/text_reader.h"
#include "rayknit/io/image_list_reader.h"

namespace rayknit::io {
namespace {

/// Calls on_row(image_index, fields) for each row, which must have `field_count` fields after a name. `row_format`
/// describes a valid row in the error message.
void for_each_complete_row(const Threads& threads, const Path& path, std::span<const std::string> image_names,
                           std::size_t field_count, std::string_view row_format, auto on_row) {
  for_each_image_row(threads, path, image_names, [&](const ImageListRow& row) {
    if (row.is_comment()) return;
    if (!row.image_index)
      row.throw_error(fmt::format("'{:.60}' does not begin with the name of one of the model's images", row.line));
    const std::vector<std::string_view> fields = row.split_fields();
    if (fields.size() != field_count)
      row.throw_error(fmt::format("a line must be {}, not '{:.60}'", row_format, row.line));
    on_row(*row.image_index, fields);
  });
}

}  // namespace
}  // namespace rayknit::io

namespace rayknit {

std::vector<int> read_image_list(const Threads& threads, const Path& path, std::span<const std::string> image_names) {
  std::vector<int> image_indices;
  io::for_each_complete_row(threads, path, image_names, 0, "a name",
                            [&](int image_index, const auto& /*fields*/) { image_indices.push_back(image_index); });
  return image_indices;
}

std::vector<int> read_groups(const Threads& threads, const Path& path, std::span<const std::string> image_names) {
  std::vector<int> group_ids(image_names.size(), -1);
  std::unordered_map<std::string, int> id_by_label = {{"-1", -1}};
  io::for_each_complete_row(threads, path, image_names, 1, "NAME GROUP", [&](int image_index, const auto& fields) {
    group_ids[image_index] = id_by_label.emplace(fields[0], id_by_label.size()).first->second;
  });
  return group_ids;
}

std::vector<std::uint32_t> read_point_list(const Threads& threads, const Path& path, const BundleFile& file) {
  if (file.model) return read_point_list(threads, path, *file.model);
  std::vector<std::uint32_t> point_indices;
  for (io::TextReader reader(threads, path); reader.read_next_line();)
    point_indices.push_back(reader.read_index("the point index", file.bundle.points.size()));
  if (point_indices.empty()) io::throw_file_error(path, "the file lists no point");
  return point_indices;
}

std::vector<std::uint32_t> read_point_list(const Threads& threads, const Path& path, const Model& model) {
  std::unordered_map<std::uint64_t, std::uint32_t> index_by_id;
  for (const SparsePoint& point : model.points) index_by_id.emplace(point.id, index_by_id.size());
  std::vector<std::uint32_t> point_indices;
  for (io::TextReader reader(threads, path); reader.read_next_line();) {
    const auto id = reader.read_number<std::uint64_t>("the point id");
    if (!index_by_id.contains(id)) reader.throw_error(fmt::format("the model has no point {}", id));
    point_indices.push_back(index_by_id[id]);
  }
  if (point_indices.empty()) io::throw_file_error(path, "the file lists no point");
  return point_indices;
}

}  // namespace rayknit
