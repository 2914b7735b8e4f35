#include "rayknit/pipeline/workspace/migration.h"

#include <fmt/format.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "rayknit/io/file/directory_listing.h"
#include "rayknit/io/file/output_file.h"
#include "rayknit/pipeline/workspace/marker.h"

// The names in this file are those of release 0.1, and do not follow later changes to the workspace.

namespace rayknit::pipeline {
namespace {

/// Returns the `stages` of the directory's report.json, or null if that is absent or another program's.
nlohmann::json read_legacy_stages(const Path& directory) {
  if (!get_file_signature(directory / "report.json")) return nullptr;
  const auto report = nlohmann::json::parse(read_file(directory / "report.json"), nullptr, false);
  return report.contains("peak_gpu_memory_bytes") && report.contains("stages") ? report["stages"] : nullptr;
}

/// Returns whether a PLY file has a header that release 0.1 writes for `vertex_count` vertices, and the size that
/// this header implies. Mesh editors add a comment or change the properties.
bool is_legacy_ply(const Path& path, const nlohmann::json& vertex_count) {
  std::ifstream file(path, std::ios::binary);
  const std::map<std::string, std::size_t> type_bytes = {{"double", 8}, {"float", 4}, {"uchar", 1}};
  constexpr std::size_t triangle_bytes = 13;
  std::size_t element_count = 0, body_bytes = 0;
  std::string keyword, first, rest;
  if (!(file >> keyword >> keyword >> first >> rest) || first != "binary_little_endian") return false;
  while (file >> keyword && keyword != "end_header" && file >> first) {
    if (keyword == "element" && file >> element_count) {
      if (first == "vertex" && vertex_count.is_number() && vertex_count != element_count) return false;
    } else if (keyword == "property" && std::getline(file, rest) && (first == "list" || type_bytes.contains(first))) {
      body_bytes += element_count * (first == "list" ? triangle_bytes : type_bytes.at(first));
    } else {
      return false;
    }
  }
  return file && static_cast<std::size_t>(file.tellg()) + 1 + body_bytes == file_size(path);
}

class LegacyScanner {
 public:
  explicit LegacyScanner(const Path& directory) : directory_(directory), stages_(read_legacy_stages(directory)) {}

  Manifest scan() && {
    if (!is_marked_ && stages_.is_null()) return {};
    if (!stages_.is_null()) add_file("report", "report.json");
    if (get_file_signature(directory_ / "report.html") &&
        read_file(directory_ / "report.html").contains(R"(<meta name="generator" content="rayknit">)"))
      add_file("report", "report.html");
    if (has_stage("track")) {
      for (const char* name : {"trajectory.txt", "keyframes.ply"}) add_file("track", name);
      add_tree("track", "segments", {".trajectory.txt"});
      add_tree("track", "keyframes", {".depth.bin"});
    }
    if (has_stage("stereo")) add_stereo_files();
    if (has_stage("fuse")) {
      add_ply("fuse", "fused.ply", "/fuse/points");
      add_file("fuse", "fused.ply.vis");
    }
    if (has_stage("mesh")) {
      add_ply("mesh", "mesh.ply", "/mesh/vertices");
      add_mesh_exports();
    }
    return std::move(manifest_);
  }

 private:
  [[nodiscard]] bool has_stage(const char* name) const { return is_marked_ || stages_.contains(name); }

  void add_file(const std::string& owner, const Path& name) {
    const std::optional<FileSignature> signature = get_file_signature(directory_ / name);
    if (!signature) return;
    // The report was written last, apart from exports. The margin is for copies that do not preserve times.
    constexpr std::int64_t max_copy_duration_ns = 60'000'000'000;
    const bool is_edited = report_signature_ && is_stage_owner(owner) &&
                           signature->mtime_ns - report_signature_->mtime_ns > max_copy_duration_ns;
    manifest_[name.string()] = {owner, is_edited ? FileSignature{} : *signature};
  }

  void add_ply(const std::string& owner, const Path& name, const char* vertex_count_pointer) {
    if (!get_file_signature(directory_ / name)) return;
    add_file(owner, name);
    const nlohmann::json::json_pointer pointer(vertex_count_pointer);
    if (!is_legacy_ply(directory_ / name, stages_.contains(pointer) ? stages_[pointer] : nullptr))
      manifest_[name.string()].signature = {};
  }

  [[nodiscard]] std::string read_head(const Path& name) const {
    std::string head(256, '\0');
    if (get_file_signature(directory_ / name))
      std::ifstream(directory_ / name, std::ios::binary).read(head.data(), std::ssize(head));
    return head;
  }

  /// The report does not list exports. A GLB file names its generator, and an OBJ file starts with a colored vertex.
  void add_mesh_exports() {
    if (read_head("mesh.glb").contains(R"("generator":"rayknit")")) add_file("export:mesh.glb", "mesh.glb");
    const std::string obj_head = read_head("mesh.obj");
    const std::string_view line(obj_head.data(), std::min(obj_head.find('\n'), obj_head.size()));
    if (line.starts_with("v ") && std::ranges::count(line, ' ') == 6 && line.size() - line.rfind('.') == 4)
      add_file("export:mesh.obj", "mesh.obj");
  }

  /// Adds the files below `root` that end in one of `suffixes`, and those that a killed run had begun to write.
  void add_tree(const std::string& owner, const Path& root, std::initializer_list<std::string_view> suffixes) {
    std::error_code is_absent;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory_ / root, is_absent)) {
      const auto is_suffix = [&](std::string_view suffix) { return entry.path().string().ends_with(suffix); };
      if (io::is_partial_file(entry.path()) || std::ranges::any_of(suffixes, is_suffix))
        add_file(owner, root / entry.path().lexically_relative(directory_ / root));
    }
  }

  void add_stereo_files() {
    if (is_marked_) {
      add_tree("stereo", "stereo", {".geometric.bin", ".photometric.bin", "/disp.dmb", "/normals.dmb"});
      add_tree("stereo", ".rayknit-frames", {""});
      for (const char* name : {".rayknit", "stereo/patch-match.cfg", "stereo/fusion.cfg"}) add_file("stereo", name);
      for (const char* name : {"cameras", "images", "points3D", "rigs", "frames"}) {
        for (const char* extension : {".bin", ".txt"}) add_file("stereo", fmt::format("sparse/{}{}", name, extension));
      }
      add_listed_images();
    }
    // In COLMAP's workspace too, only rayknit's maps have a confidence map.
    const Path confidence_directory = directory_ / "stereo/confidence_maps";
    std::error_code is_absent;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(confidence_directory, is_absent)) {
      const Path name = entry.path().lexically_relative(confidence_directory);
      for (const char* kind : {"stereo/depth_maps", "stereo/normal_maps", "stereo/confidence_maps"})
        add_file("stereo", kind / name);
      if (is_marked_) add_file("stereo", "images" / name.parent_path() / name.stem().stem());
    }
  }

  /// A workspace without maps has its images in fusion.cfg, or, if it is the demo's input, in no list.
  void add_listed_images() {
    if (!exists(directory_ / "stereo")) return add_tree("stereo", "images", {""});
    std::ifstream list(directory_ / "stereo/fusion.cfg");
    for (std::string line; std::getline(list, line);) {
      const Path name = ("images" / Path(line)).lexically_normal();
      if (*name.begin() == "images") add_file("stereo", name);
    }
  }

  Path directory_;
  nlohmann::json stages_;
  bool is_marked_ = is_workspace(directory_);
  std::optional<FileSignature> report_signature_ =
      stages_.is_null() ? std::nullopt : get_file_signature(directory_ / "report.json");
  Manifest manifest_;
};

}  // namespace

Manifest infer_manifest(const Path& directory) { return LegacyScanner(directory).scan(); }

}  // namespace rayknit::pipeline
