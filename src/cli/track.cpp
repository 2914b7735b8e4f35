#include "cli/command.h"

namespace rayknit::cli {
namespace {

class TrackCommand final : public Command {
 public:
  explicit TrackCommand(CLI::App& app)
      : Command(app, {.name = "track",
                      .description = "Estimate the poses of a video or an RGB-D recording",
                      .example = "track clip.mp4 -o poses",
                      .rank_support = RankSupport::single_process,
                      .is_transactional = true}) {
    add_input_argument(input_, "A video file, a directory of frames, or an RGB-D recording");
    add_output_directory_flag(output_directory_);
    add_option_flags(*parser,
                     pipeline::make_option_table(options_).exclude_groups(pipeline::OptionGroup::rgbd_meshing));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, track(context, input_, output_directory_, options_), output_directory_);
  }

  Path input_;
  Path output_directory_;
  SurfaceOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_track_command(CLI::App& app) { return std::make_unique<TrackCommand>(app); }

}  // namespace rayknit::cli
