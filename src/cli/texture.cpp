#include "cli/command.h"

namespace rayknit::cli {
namespace {

class TextureCommand final : public Command {
 public:
  explicit TextureCommand(CLI::App& app)
      : Command(app, {.name = "texture",
                      .description = "Simplify the mesh of a workspace, and texture it from the photos",
                      .example = "texture dense --max-triangles 50000",
                      .is_transactional = true}) {
    parser->add_option("DIR", workspace_directory_, "The output directory of rayknit reconstruct or mesh")->required();
    add_option_flags(*parser, pipeline::make_option_table(options_));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, texture(context, workspace_directory_, options_), workspace_directory_);
  }

  Path workspace_directory_;
  TextureOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_texture_command(CLI::App& app) { return std::make_unique<TextureCommand>(app); }

}  // namespace rayknit::cli
