#include "cli/command.h"

namespace rayknit::cli {
namespace {

class DemoCommand final : public Command {
 public:
  explicit DemoCommand(CLI::App& app)
      : Command(app,
                {.name = "demo",
                 .description = "Reconstruct a built-in scene from its photos, and compare it with the ground truth",
                 .example = "demo -o demo",
                 .rank_support = RankSupport::single_process}) {
    using enum pipeline::OptionGroup;
    add_output_directory_flag(output_directory_);
    add_option_flags(*parser, pipeline::make_option_table(scene_options_));
    add_option_flags(*parser, pipeline::make_option_table(options_).exclude_groups(
                                  {posed_image_input, video_input, rgbd_input, video_tracking, rgbd_tracking,
                                   adjustment, exports, georeferencing}));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, demo(context, output_directory_, options_, scene_options_), output_directory_);
  }

  Path output_directory_;
  ReconstructOptions options_;
  SyntheticOptions scene_options_;
};

}  // namespace

std::unique_ptr<Command> make_demo_command(CLI::App& app) { return std::make_unique<DemoCommand>(app); }

}  // namespace rayknit::cli
