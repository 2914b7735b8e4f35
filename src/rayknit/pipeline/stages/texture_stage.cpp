#include <fmt/format.h>

#include "rayknit/core/error.h"
#include "rayknit/io/mesh_formats.h"
#include "rayknit/mesh/simplify.h"
#include "rayknit/mesh/texture/footprints.h"
#include "rayknit/mesh/texture/texture_mesh.h"
#include "rayknit/pipeline/export/export_formats.h"
#include "rayknit/pipeline/stages/rgbd_frames.h"
#include "rayknit/pipeline/stages/stages.h"
#include "rayknit/pipeline/stages/texture_maps.h"
#include "rayknit/scene/welding.h"

namespace rayknit::pipeline {
namespace {

/// Returns the ranks that share the stage. Each repeats some steps, whose results differ between kinds of device; so if
/// the ranks have several kinds, the root textures alone. All ranks call it.
meshing::RankExchange open_texture_exchange(StageRunner& runner) {
  const Context& context = runner.get_context();
  const std::string model = context.on_gpu() ? context.backend().get_description() : "";
  const double kind = Fingerprint().add(context.backend().get_target()).add_range(model).to_double();
  std::array bounds = {kind, -kind};
  context.get_communicator().barrier();
  context.get_communicator().all_reduce_min(bounds);
  if (bounds[0] != -bounds[1]) return {};
  return {&context.get_communicator(), runner.open_checkpoint().get_blob_store()};
}

void require_texture_memory(const Context& context, std::size_t required_bytes, std::size_t triangle_count) {
  const std::size_t budget = min(context.memory(), context.host_memory());
  if (required_bytes <= budget) return;
  throw InputError(fmt::format(
      "texturing {} triangles with one photo and one part of an atlas needs {} MiB, and {} MiB may be used; "
      "raise `memory`",
      triangle_count, (required_bytes >> 20) + 1, budget >> 20));
}

Mesh simplify_for_views(const Context& context, const Mesh& mesh, std::span<const texturing::TextureView> views,
                        std::size_t max_triangles, const meshing::RankExchange& exchange) {
  // Stereo does not resolve an error of this many pixels, and neither does a view of the result from a photo's pose.
  constexpr float max_error_px = 0.4f;
  if (max_triangles >= mesh.triangles.size()) return mesh;
  return meshing::simplify_mesh(
      context, mesh, texturing::compute_pixel_footprints(context.threads(), mesh, views),
      max_triangles > 0 ? meshing::SimplifyOptions{0, max_triangles} : meshing::SimplifyOptions{max_error_px},
      exchange);
}

/// Returns the orientations of the cameras, turned so that the top of each image is where a viewer displays it.
std::vector<Rotation> list_upright_rotations(const StageData& data, std::span<const texturing::TextureView> views) {
  std::vector<Rotation> world_from_cameras;
  const auto* const images = std::get_if<PosedImages>(&data.input);
  if (images == nullptr) {
    for (const texturing::TextureView& view : views)
      world_from_cameras.push_back(view.camera_from_world.rotation.inverse());
    return world_from_cameras;
  }
  for (std::size_t i = 0; i < data.plan->views.size(); ++i) {
    const std::size_t image_index = data.plan->faces[i].image_index;
    const bool is_turned = !images->applies_orientation && images->has_orientation_tag(image_index);
    const int orientation = is_turned ? images->orientations[image_index] : 1;
    const double angle_deg = orientation == 3 ? 180 : orientation == 6 ? -90 : orientation == 8 ? 90 : 0;
    world_from_cameras.push_back(data.plan->views[i].camera_from_world.rotation.inverse() *
                                 Rotation::from_vector({0, 0, angle_deg * degree}));
  }
  return world_from_cameras;
}

void add_texture_warnings(const texturing::TextureResult& result, const TextureReport& stage,
                          const ReconstructOptions& options, std::vector<std::string>& warnings) {
  if (options.max_triangles > 0 && stage.triangle_count > options.max_triangles) {
    warnings.push_back(
        fmt::format("textured.glb has {} triangles, although `max_triangles` is {}: fewer would not keep the mesh's "
                    "parts and holes",
                    stage.triangle_count, options.max_triangles));
  }
  if (result.resolution_scale < 1) {
    warnings.push_back(
        fmt::format("the {} atlases have {:.0f}% of the photos' resolution; raise `texture_size` for more",
                    stage.atlas_count, 100 * result.resolution_scale));
  }
  if (stage.unseen_triangle_count > stage.triangle_count / 4 * 3 && !options.surface.watertight) {
    warnings.push_back(
        fmt::format("no photo shows {} of the {} triangles; if the mesh was edited, check that it was not moved or "
                    "turned inside out",
                    stage.unseen_triangle_count, stage.triangle_count));
  }
}

class TextureStage final : public Stage {
 public:
  explicit TextureStage(Path mesh_path) : mesh_path_(std::move(mesh_path)) {}

  [[nodiscard]] StageDeclaration declare(const StageRunner& runner) const override {
    StageDeclaration declaration{.name = "texture",
                                 .option_groups = {OptionGroup::texturing},
                                 .outputs = {runner.get_output_names().get_textured_mesh_path()}};
    declaration.stale_owners.push_back(get_export_owner(textured_obj_name));
    if (!mesh_path_.empty()) declaration.input_files = {mesh_path_};
    return declaration;
  }

  void run(StageRunner& runner) override {
    const Context& context = runner.get_context();
    StageData& data = runner.get_data();
    const Path output_path = runner.open_staging_workspace().get_textured_mesh_path();
    auto* const recording = std::get_if<Recording>(&data.input);
    if (recording != nullptr && !runner.has_stage("mesh")) register_recording_colour(context, *recording);
    const meshing::RankExchange exchange = open_texture_exchange(runner);
    // The other ranks read the root's file.
    if (exchange.has_several_ranks()) runner.finish_pending_writes();
    const texturing::TextureViews views =
        recording != nullptr ? make_recording_texture_views(context, *recording) : open_photo_views(runner);
    if (!runner.is_root() && !exchange.has_several_ranks()) return;

    texturing::TextureResult result = compute_textured_mesh(runner, views, exchange);
    if (!runner.is_root()) return;
    // An editor drops the mesh file's own record of the system.
    if (data.plan) result.mesh.coordinate_system = data.plan->model.coordinate_system;
    write_glb(output_path, result.mesh, find_up_direction(runner, views.views));
    data.report.texture->file_bytes = file_size(output_path);
    add_texture_warnings(result, *data.report.texture, runner.get_options(), data.report.warnings);
    data.textured_mesh = std::make_shared<TexturedMesh>(std::move(result.mesh));
  }

 private:
  [[nodiscard]] Path get_mesh_path(const StageRunner& runner) const {
    return mesh_path_.empty() ? runner.get_results().get_mesh_path() : mesh_path_;
  }

  [[nodiscard]] texturing::TextureViews open_photo_views(StageRunner& runner) const {
    // A triangle and its half of a vertex take at least this much of a mesh file.
    constexpr std::size_t file_bytes_per_triangle = 19;
    const Context& context = runner.get_context();
    const StageData& data = runner.get_data();
    const auto& images = std::get<PosedImages>(data.input);
    std::error_code error;
    const std::size_t file_bytes = file_size(get_mesh_path(runner), error);
    const std::size_t triangle_count =
        data.mesh ? data.mesh->triangles.size() : (error ? 0 : file_bytes / file_bytes_per_triangle);
    const std::size_t required_bytes = estimate_texture_stage_bytes(context, images, *data.plan, triangle_count);
    return make_photo_texture_views(context, images, *data.plan, open_texture_maps(runner, required_bytes));
  }

  [[nodiscard]] std::shared_ptr<const Mesh> take_mesh(StageRunner& runner) const {
    if (runner.get_data().mesh) return std::exchange(runner.get_data().mesh, {});
    auto mesh = std::make_shared<Mesh>(read_local_mesh(runner.get_context().threads(), get_mesh_path(runner)));
    // An editor may have split the mesh along seams.
    if (!runner.has_stage("mesh")) weld_boundaries(*mesh);
    return mesh;
  }

  /// Also sets the stage's report.
  [[nodiscard]] texturing::TextureResult compute_textured_mesh(StageRunner& runner,
                                                               const texturing::TextureViews& views,
                                                               const meshing::RankExchange& exchange) const {
    const Context& context = runner.get_context();
    const ReconstructOptions& options = runner.get_options();
    std::shared_ptr<const Mesh> input_mesh = take_mesh(runner);
    require_texture_memory(context, estimate_texture_stage_bytes(context, views.views, input_mesh->triangles.size()),
                           input_mesh->triangles.size());

    const Timer timer;
    Mesh mesh = simplify_for_views(context, *input_mesh, views.views, options.max_triangles, exchange);
    input_mesh.reset();
    const double simplification_seconds = timer.get_elapsed_seconds();
    const std::size_t triangle_count = mesh.triangles.size();
    require_texture_memory(context, texturing::estimate_min_texture_bytes(views.views, triangle_count), triangle_count);
    // The checkpoint's own fingerprint covers the photos, but no option after stereo.
    Fingerprint fingerprint;
    fingerprint.add_range(mesh.vertices).add_range(mesh.triangles).add_range(views.views).add(options.texture_size);
    const texturing::AtlasOptions atlas_options{
        .max_atlas_size = options.texture_size,
        .host_memory = context.get_remaining_host_memory(),
        .device_memory = get_remaining_device_memory(context, runner.get_data()),
        .checkpoint = {runner.open_checkpoint().get_blob_store(), "texture-" + fingerprint.to_string()},
        .exchange = exchange};
    texturing::TextureResult result;
    try {
      result = texturing::texture_mesh(context, std::move(mesh), views, atlas_options);
    } catch (const EmptyResult& error) {
      throw EmptyResult(fmt::format("{}: {}", get_mesh_path(runner).filename().string(), error.what()));
    }

    std::size_t vertex_count = 0;
    for (const TexturedPart& part : result.mesh.parts) vertex_count += part.vertices.size();
    runner.get_data().report.texture = {.seconds = timer.get_elapsed_seconds() - result.read_seconds,
                                        .simplification_seconds = simplification_seconds,
                                        .view_count = result.view_count,
                                        .vertex_count = vertex_count,
                                        .triangle_count = triangle_count,
                                        .unseen_triangle_count = result.unseen_triangle_count,
                                        .chart_count = result.chart_count,
                                        .atlas_count = result.mesh.parts.size(),
                                        .atlas_size = result.atlas_size,
                                        .texel_size = result.texel_size};
    return result;
  }

  [[nodiscard]] static Vec3d find_up_direction(const StageRunner& runner,
                                               std::span<const texturing::TextureView> views) {
    const StageData& data = runner.get_data();
    if (data.plan && data.plan->model.coordinate_system.geodetic_origin) return {0, 0, 1};
    const std::optional<Report> report =
        runner.get_settings().mode == RunMode::update
            ? read_report(Workspace(runner.get_settings().output_directory).get_report_path())
            : data.report;
    return choose_up_direction(report ? &*report : nullptr, list_upright_rotations(data, views));
  }

  Path mesh_path_;
};

}  // namespace

std::shared_ptr<Stage> make_texture_stage(Path mesh_path) {
  return std::make_shared<TextureStage>(std::move(mesh_path));
}

}  // namespace rayknit::pipeline
