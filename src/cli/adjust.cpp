#include "cli/command.h"

namespace rayknit::cli {
namespace {

class AdjustCommand final : public Command {
 public:
  explicit AdjustCommand(CLI::App& app)
      : Command(app, {.name = "adjust",
                      .description = "Refine cameras and points by sparse bundle adjustment",
                      .example = "adjust project -o adjusted --loss huber",
                      .is_transactional = true}) {
    parser->add_option("MODEL", input_, "A COLMAP directory, or a BAL, Bundler or NVM file, which may be compressed")
        ->required();
    parser->add_option("-o,--output", output_, "A directory for COLMAP's format, or a file: .bal, .txt, .out or .nvm")
        ->option_text("MODEL")
        ->required();
    add_option_flags(*parser, pipeline::make_option_table(output_format_));
    add_adjust_flags(*parser, options_);
  }

 private:
  void configure_context(ContextOptions& options) override { options.is_brief = is_small_model(input_); }

  int run(const Context& context) override {
    return print_report(context, adjust(context, input_, output_, options_, output_format_), output_);
  }

  Path input_;
  Path output_;
  std::optional<BundleFormat> output_format_;
  AdjustModelOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_adjust_command(CLI::App& app) { return std::make_unique<AdjustCommand>(app); }

}  // namespace rayknit::cli
