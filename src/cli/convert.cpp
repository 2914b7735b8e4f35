#include <fmt/format.h>

#include "cli/command.h"
#include "rayknit/pipeline/brief_conversion.h"

namespace rayknit::cli {
namespace {

class ConvertCommand final : public Command {
 public:
  explicit ConvertCommand(CLI::App& app)
      : Command(app, {.name = "convert",
                      .description = "Export results or a model for a trainer, a GIS or another tool",
                      .example = "convert dense -o splats --to gaussian-splatting",
                      .rank_support = RankSupport::single_process}) {
    add_input_argument(input_, "The output directory of rayknit reconstruct, posed photos, a mesh, or a sparse model");
    parser->add_option("-o,--output", output_, "A directory, or a file for a mesh, a map or a model")
        ->option_text("OUT")
        ->required();
    add_option_flags(*parser, pipeline::make_option_table(options_));
  }

 private:
  void configure_context(ContextOptions& options) override {
    options.is_brief = pipeline::is_brief_conversion(output_, options_);
  }

  int run(const Context& context) override {
    const int status = print_report(context, convert(context, input_, output_, options_), output_);
    const Path textured_mesh = input_ / "textured.glb";
    if (!is_quiet && (output_.extension() == ".glb" || output_.extension() == ".obj") && exists(textured_mesh))
      fmt::print(stderr, "that is mesh.ply, with vertex colors; the textured mesh is {}\n", textured_mesh.string());
    return status;
  }

  Path input_;
  Path output_;
  ConvertOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_convert_command(CLI::App& app) { return std::make_unique<ConvertCommand>(app); }

}  // namespace rayknit::cli
