#include "cli/command.h"

namespace rayknit::cli {
namespace {

class ReconstructCommand final : public Command {
 public:
  explicit ReconstructCommand(CLI::App& app)
      : Command(app, {.name = "reconstruct",
                      .description = "Reconstruct a textured mesh from photos, a video or an RGB-D recording",
                      .example = "reconstruct project -o dense --max-image-size 2000",
                      .is_transactional = true}) {
    add_input_argument(
        input_,
        "A directory of photos or frames, a directory with images/ and a COLMAP model in sparse/, a video "
        "file, or an RGB-D recording");
    add_output_directory_flag(output_directory_);
    flags_.emplace(*parser, OptionGroupSet());
  }

 private:
  int run(const Context& context) override {
    return print_report(context, reconstruct(context, input_, output_directory_, flags_->get_options()),
                        output_directory_);
  }

  Path input_;
  Path output_directory_;
  std::optional<ReconstructFlags> flags_;
};

}  // namespace

std::unique_ptr<Command> make_reconstruct_command(CLI::App& app) { return std::make_unique<ReconstructCommand>(app); }

}  // namespace rayknit::cli
