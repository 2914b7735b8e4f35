// `rayknit colmap`: selects one of COLMAP's commands, and reads the flags that they all have.

#include <ranges>

#include "cli/colmap_jobs.h"
#include "cli/command.h"
#include "rayknit/compute/backend.h"

namespace rayknit::cli {
namespace {

struct ColmapCommandRow {
  std::string_view name;
  ColmapJob (*prepare)(ColmapFlags&, bool);
  RankSupport rank_support = RankSupport::single_process;
};

constexpr auto colmap_commands = std::to_array<ColmapCommandRow>({
    {"automatic_reconstructor", prepare_automatic_reconstructor},
    {"bundle_adjuster", prepare_bundle_adjuster, RankSupport::multiple_ranks},
    {"exhaustive_matcher", prepare_exhaustive_matcher},
    {"feature_extractor", prepare_feature_extractor},
    {"global_mapper", prepare_mapper},
    {"image_undistorter", prepare_image_undistorter},
    {"mapper", prepare_mapper},
    {"model_converter", prepare_model_converter},
    {"patch_match_stereo", prepare_patch_match_stereo, RankSupport::multiple_ranks},
    {"point_triangulator", prepare_point_triangulator},
    {"sequential_matcher", prepare_sequential_matcher},
    {"stereo_fusion", prepare_stereo_fusion, RankSupport::multiple_ranks},
    {"vocab_tree_matcher", prepare_vocab_tree_matcher},
});

/// Returns the value of the flag `name`, alone or after any of COLMAP's section names, or `value` if it is not given.
template <class T>
T read_section_flag(ColmapFlags& flags, std::string_view name, T value) {
  for (const std::string_view section :
       {"", "SiftExtraction.", "FeatureExtraction.", "SiftMatching.", "FeatureMatching.", "Mapper.", "GlobalMapper.",
        "BundleAdjustment.", "BundleAdjustmentCeres.", "PatchMatchStereo.", "StereoFusion."})
    value = flags.read_value({fmt::format("{}{}", section, name)}, value);
  return value;
}

class ColmapCommand final : public Command {
 public:
  explicit ColmapCommand(CLI::App& app)
      : Command(app, {.name = "colmap",
                      .description = "Run one of COLMAP's commands, with its flags",
                      .example = "colmap patch_match_stereo --workspace_path dense"}) {
    const auto names = colmap_commands | std::views::transform(&ColmapCommandRow::name);
    parser->add_option("COMMAND", command_name_, fmt::format("{}", fmt::join(names, ", ")))
        ->check(CLI::IsMember(std::vector<std::string>(names.begin(), names.end())).description(""))
        ->required();
    add_option_flags(*parser, pipeline::make_option_table(output_options_));
    parser->allow_extras();
    // Scripts choose their flags by the version on the line that starts with COLMAP.
    parser->footer(parser->get_footer() + "\n\nCOLMAP 4.2 and earlier versions have these commands and flags.");
  }

 private:
  void configure_context(ContextOptions& options) override {
    ColmapFlags flags(parser->remaining());
    if (!flags.read_path("project_path").empty())
      throw CLI::ValidationError("--project_path", "rayknit reads no project file; give its settings as flags");
    if (const int thread_count = read_section_flag(flags, "num_threads", -1); thread_count > 0)
      options.threads = thread_count;
    const std::string gpu_indices = read_section_flag(flags, "gpu_index", std::string("-1"));
    if (gpu_indices != "-1" && get_gpu_count() > 0)
      options.device = "cuda:" + gpu_indices.substr(0, gpu_indices.find(','));
    if (!read_section_flag(flags, "use_gpu", true) && !options.device.starts_with("cpu")) options.device = "cpu";

    const ColmapCommandRow& row = *std::ranges::find(colmap_commands, command_name_, &ColmapCommandRow::name);
    rank_support = row.rank_support;
    job_ = row.prepare(flags, output_options_.overwrite);
    options.is_brief = job_.is_brief;
    unused_flags_ = flags.list_unused();
    if (gpu_indices != "-1" && (get_gpu_count() == 0 || gpu_indices.contains(',')))
      unused_flags_.emplace_back(get_gpu_count() == 0 ? "gpu_index"
                                                      : "all but the first gpu_index (mpirun uses several)");
  }

  int run(const Context& context) override {
    if (!unused_flags_.empty() && context.get_communicator().is_root())
      fmt::print(stderr, "warning: these flags are ignored: {}\n", fmt::join(unused_flags_, ", "));
    return print_report(context, job_.run(context), job_.output);
  }

  std::string command_name_;
  /// Holds `overwrite` for all commands.
  FuseOptions output_options_;
  ColmapJob job_;
  std::vector<std::string> unused_flags_;
};

}  // namespace

std::unique_ptr<Command> make_colmap_command(CLI::App& app) { return std::make_unique<ColmapCommand>(app); }

}  // namespace rayknit::cli
