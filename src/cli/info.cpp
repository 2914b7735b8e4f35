#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/messages.h"
#include "rayknit/compute/backend.h"
#include "rayknit/pipeline/input/inspect.h"
#include "rayknit/pipeline/report/self_test.h"

namespace rayknit::cli {
namespace {

void print_device_checks(const std::vector<pipeline::DeviceCheck>& checks) {
  std::vector<std::string> instruction_sets;
  for (const Target target : get_cpu_targets()) instruction_sets.emplace_back(get_target_name(target));
  fmt::print("rayknit {}\ninstruction sets: {}\n", RAYKNIT_VERSION, fmt::join(instruction_sets, ", "));
  for (const pipeline::DeviceCheck& check : checks) {
    fmt::print("{} ({}): {}; {:.1f}% of the test scene within 1% of the ground truth", check.device, check.description,
               check.passed ? "passed" : "FAILED", 100 * check.correct_fraction);
    if (check.same_as_cpu) fmt::print(", {:.1f}% within 1% of the CPU", 100 * *check.same_as_cpu);
    fmt::print("\n");
  }
}

void print_inspection(const pipeline::Inspection& inspection) {
  if (inspection.layout.empty()) {
    fmt::print("model: {}\nsparse points: {}\nrigs: {}\n", inspection.model_path.string(), inspection.point_count,
               inspection.rig_count);
  } else {
    fmt::print("layout: {}\nposes: {}\n", inspection.layout, inspection.pose_count);
  }
  if (inspection.gps_position_count) fmt::print("GPS positions: {}\n", *inspection.gps_position_count);
  if (inspection.control_point_count > 0) fmt::print("control and check points: {}\n", inspection.control_point_count);
  if (inspection.median_depth_m > 0) fmt::print("median depth: {:.2f} m\n", inspection.median_depth_m);
  fmt::print("images: {}, {:.1f} megapixels in all\n", inspection.image_count, inspection.megapixels);
  for (const auto& [camera, count] : inspection.camera_counts) fmt::print("cameras: {} of {}\n", count, camera);
  for (const std::string& warning : inspection.warnings) fmt::print("warning: {}\n", format_message(warning));
  for (const std::string& error : inspection.errors) fmt::print("error: {}\n", format_message(error));
  if (inspection.errors.empty()) fmt::print("ready for rayknit reconstruct\n");
}

class InfoCommand final : public Command {
 public:
  explicit InfoCommand(CLI::App& app)
      : Command(app, {.name = "info",
                      .description = "Describe an input and list its problems; without an input, test the devices",
                      .example = "info project",
                      .rank_support = RankSupport::single_process}) {
    parser->add_option("INPUT", input_, "Any input of reconstruct");
    add_option_flags(*parser, table_.select_row("images"));
    add_option_flags(*parser,
                     table_.select_groups({pipeline::OptionGroup::video_input, pipeline::OptionGroup::rgbd_input})
                         .exclude_row("masks"));
  }

 private:
  int run(const Context& context) override { return input_.empty() ? test_devices(context) : describe_input(context); }

  [[nodiscard]] int test_devices(const Context& context) const {
    table_.reject_unused({}, "the test of the devices, which runs without INPUT");
    const std::vector<pipeline::DeviceCheck> checks = pipeline::run_self_test(context);
    if (prints_json) {
      fmt::print("{}", pipeline::format_checks_as_json(context, checks));
    } else {
      print_device_checks(checks);
    }
    return std::ranges::all_of(checks, &pipeline::DeviceCheck::passed) ? 0 : 1;
  }

  [[nodiscard]] int describe_input(const Context& context) const {
    table_.validate_values();
    const pipeline::Inspection inspection =
        pipeline::inspect_input(context, input_, options_.surface.recording, options_.images);
    if (prints_json) {
      fmt::print("{}", inspection.to_json());
    } else {
      print_inspection(inspection);
    }
    return inspection.errors.empty() ? 0 : 1;
  }

  Path input_;
  ReconstructOptions options_;
  OptionTable table_ = pipeline::make_option_table(options_);
};

}  // namespace

std::unique_ptr<Command> make_info_command(CLI::App& app) { return std::make_unique<InfoCommand>(app); }

}  // namespace rayknit::cli
