#pragma once

#include <nlohmann/json.hpp>

#include "rayknit/pipeline/reconstruct.h"
#include "support/command.h"
#include "support/scenes.h"

namespace rayknit {

/// A fixture that runs the command on a project that does not fit in memory at the minimum budget.
class LargeJobTest : public DeviceTest {
 protected:
  using Files = std::map<std::string, std::string>;

  explicit LargeJobTest(const SyntheticScene& scene = render_small_scene(16, 300, 225)) {
    write_project(get_host_threads(), directory / "in", scene);
  }

  /// Appends the flags that select JSON output and the test's device to `arguments`.
  [[nodiscard]] std::string make_arguments(std::string_view arguments) const {
    return fmt::format("{} --json -q --device {}", arguments, GetParam());
  }

  static nlohmann::json parse_report(const CommandResult& result) {
    EXPECT_EQ(result.status, 0) << result.err;
    return nlohmann::json::parse(result.out);
  }
  nlohmann::json run_command(std::string_view arguments) {
    return parse_report(run_rayknit(directory, make_arguments(arguments)));
  }

  /// Returns the minimum memory budget in MiB, parsed from the error message for a smaller one.
  int find_min_budget_mib() {
    const std::string message = run_rayknit(directory, make_arguments("reconstruct in -o rejected --memory 1M")).err;
    return std::stoi(message.substr(message.find("needs ") + 6));
  }

  /// Returns all output files except the reports and the manifest, which contain timings and mtimes.
  [[nodiscard]] Files read_results(const Path& output) const {
    Files files = read_directory_files(directory / output);
    EXPECT_EQ(files.erase("report.json") + files.erase("report.html"), 2);
    files.erase(".rayknit-manifest");
    return files;
  }

  /// Returns the names of the files that are missing, extra or different.
  [[nodiscard]] std::vector<std::string> find_differences(const Path& output, const Files& expected) const {
    Files actual = read_results(output);
    std::vector<std::string> names;
    for (const auto& [name, bytes] : expected) {
      const auto actual_file = actual.extract(name);
      if (actual_file.empty() || actual_file.mapped() != bytes) names.push_back(name);
    }
    for (const auto& [name, bytes] : actual) names.push_back(name);
    return names;
  }

  TemporaryDirectory directory;
};

}  // namespace rayknit
