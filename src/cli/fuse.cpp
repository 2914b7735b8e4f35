#include "cli/command.h"

namespace rayknit::cli {
namespace {

class FuseCommand final : public Command {
 public:
  explicit FuseCommand(CLI::App& app)
      : Command(app, {.name = "fuse",
                      .description = "Fuse depth maps into a point cloud",
                      .example = "fuse dense",
                      .is_transactional = true}) {
    parser
        ->add_option("DIR", workspace_directory_, "The output directory of rayknit stereo, or a COLMAP dense workspace")
        ->required();
    add_option_flags(*parser, pipeline::make_option_table(options_));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, fuse(context, workspace_directory_, options_), workspace_directory_);
  }

  Path workspace_directory_;
  FuseOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_fuse_command(CLI::App& app) { return std::make_unique<FuseCommand>(app); }

}  // namespace rayknit::cli
