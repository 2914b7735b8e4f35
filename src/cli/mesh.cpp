#include "cli/command.h"

namespace rayknit::cli {
namespace {

class MeshCommand final : public Command {
 public:
  explicit MeshCommand(CLI::App& app)
      : Command(app, {.name = "mesh",
                      .description = "Build a mesh from posed depth maps or RGB-D frames",
                      .example = "mesh dense -o dense --voxel-size 0.01",
                      .is_transactional = true}) {
    add_input_argument(input_, "An RGB-D recording with poses, or the output directory of rayknit stereo");
    add_output_directory_flag(output_directory_);
    add_option_flags(*parser, pipeline::make_option_table(options_));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, mesh(context, input_, output_directory_, options_), output_directory_);
  }

  Path input_;
  Path output_directory_;
  SurfaceOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_mesh_command(CLI::App& app) { return std::make_unique<MeshCommand>(app); }

}  // namespace rayknit::cli
