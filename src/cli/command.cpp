#include "cli/command.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "cli/messages.h"
#include "cli/progress.h"
#include "cli/summary.h"
#include "rayknit/compute/backend.h"
#include "rayknit/core/error.h"

namespace rayknit::cli {

Command::Command(CLI::App& app, const CommandInfo& info)
    : parser(app.add_subcommand(info.name, info.description)),
      rank_support(info.rank_support),
      is_transactional_(info.is_transactional) {
  parser->footer("Example:\n  rayknit " + info.example);
  const std::string section = "Common options";
  add_option_flags(*parser, pipeline::make_option_table(context_options_), section);
  parser->get_option("--device")->check([](const std::string& name) {
    return is_device_name(name) ? "" : fmt::format("'{}' is not auto, cpu, cuda or cuda:N", name);
  });
  parser->get_option("--memory")->option_text("SIZE")->transform(CLI::AsSizeValue(false));
  parser->add_flag("--json", prints_json, "Print the report as JSON")->group(section);
  parser->add_flag("-q,--quiet", is_quiet, "Print only warnings and errors")->group(section);
}

void Command::add_input_argument(Path& input, const std::string& description) {
  parser->add_option("INPUT", input, description)->required();
}

void Command::add_output_directory_flag(Path& output_directory) {
  parser->add_option("-o,--output", output_directory, "Output directory")->option_text("DIR")->required();
}

int Command::execute(const Communicator& communicator) {
  configure_context(context_options_);
  if (communicator.size() > 1 && rank_support == RankSupport::single_process) {
    throw InputError(fmt::format("{} cannot share its work among {} ranks; start it as one process", parser->get_name(),
                                 communicator.size()));
  }
  context_options_.cluster = &communicator;
  is_quiet = is_quiet || !communicator.is_root();
  // A device that is requested by name may fail, and nothing may be written then.
  context_options_.opens_device_in_background = is_transactional_ || context_options_.device == "auto";
  ProgressLine progress_line;
  std::optional<Context> context;
  context_options_.progress = [&](std::string_view stage, double fraction) {
    if (is_quiet || !context->is_device_open()) return;
    print_device_once(*context);
    progress_line(stage, fraction);
  };
  context.emplace(context_options_);
  if (context->is_device_open()) print_device_once(*context);
  try {
    const int status = run(*context);
    print_device_once(*context);
    return status;
  } catch (...) {
    print_device_once(*context);
    throw;
  }
}

void Command::print_device_once(const Context& context) const {
  if (std::exchange(has_printed_device_, true) || is_quiet) return;
  fmt::print(stderr, "device: {} ({}): {}\n", context.device(), context.backend().get_description(),
             format_message(context.reason()));
  if (const Communicator& communicator = context.get_communicator(); communicator.size() > 1) {
    fmt::print(stderr, "ranks: {}, of which {} on this host; threads of this rank: {}\n", communicator.size(),
               communicator.get_host_rank_info().size, context.threads().count());
  }
}

int Command::print_report(const Context& context, const Report& report, const Path& output) const {
  if (!context.get_communicator().is_root()) return 0;
  print_device_once(context);
  for (const std::string& warning : report.warnings) fmt::print(stderr, "warning: {}\n", format_message(warning));
  if (!is_quiet) print_summary(report, output);
  if (prints_json) fmt::print("{}", report.json());
  return 0;
}

}  // namespace rayknit::cli
