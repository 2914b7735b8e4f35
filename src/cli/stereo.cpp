#include "cli/command.h"

namespace rayknit::cli {
namespace {

class StereoCommand final : public Command {
 public:
  explicit StereoCommand(CLI::App& app)
      : Command(app, {.name = "stereo",
                      .description = "Estimate depth and normal maps from photos or a video",
                      .example = "stereo project -o dense --max-image-size 2000",
                      .is_transactional = true}) {
    add_input_argument(
        input_,
        "A directory of photos or frames, a directory with images/ and a COLMAP model in sparse/, or a video file");
    add_output_directory_flag(output_directory_);
    using enum pipeline::OptionGroup;
    flags_.emplace(*parser, OptionGroupSet(exports, texturing, rgbd_meshing));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, stereo(context, input_, output_directory_, flags_->get_options()), output_directory_);
  }

  Path input_;
  Path output_directory_;
  std::optional<ReconstructFlags> flags_;
};

}  // namespace

std::unique_ptr<Command> make_stereo_command(CLI::App& app) { return std::make_unique<StereoCommand>(app); }

}  // namespace rayknit::cli
