#include "cli/command.h"

namespace rayknit::cli {
namespace {

class SfmCommand final : public Command {
 public:
  explicit SfmCommand(CLI::App& app)
      : Command(app, {.name = "sfm",
                      .description = "Estimate the cameras of photos by structure from motion",
                      .example = "sfm photos -o model",
                      .is_transactional = true}) {
    add_input_argument(input_, "A directory of photos");
    add_output_directory_flag(output_directory_);
    add_option_flags(*parser, pipeline::make_option_table(options_));
  }

 private:
  int run(const Context& context) override {
    return print_report(context, sfm(context, input_, output_directory_, options_), output_directory_);
  }

  Path input_;
  Path output_directory_;
  SfmOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_sfm_command(CLI::App& app) { return std::make_unique<SfmCommand>(app); }

}  // namespace rayknit::cli
