// library_task TASK INPUT OUTPUT DEVICE THREADS [FORMAT] prints the seconds of one call of the C++ interface.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "rayknit/core/timer.h"
#include "rayknit/pipeline/reconstruct.h"

int main(int argc, char** argv) {
  using namespace rayknit;
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    const Path input = arguments.at(1), output = arguments.at(2);
    const Context context({.device = arguments.at(3), .threads = std::stoi(arguments.at(4))});
    const auto get_format = [&] {
      return static_cast<ExportFormat>(std::ranges::find(export_format_names, arguments.at(5)) -
                                       export_format_names.begin());
    };
    const std::map<std::string, std::function<Report()>> tasks = {
        {"reconstruct", [&] { return reconstruct(context, input, output); }},
        {"sfm", [&] { return sfm(context, input, output); }},
        {"stereo", [&] { return stereo(context, input, output); }},
        {"fuse", [&] { return fuse(context, input); }},
        {"texture", [&] { return texture(context, input); }},
        {"track", [&] { return track(context, input, output); }},
        {"mesh", [&] { return mesh(context, input, output); }},
        {"adjust", [&] { return adjust(context, input, output); }},
        {"convert", [&] { return convert(context, input, output, {.to = get_format()}); }}};
    const Timer timer;
    tasks.at(arguments[0])();
    fmt::print("{}\n", timer.get_elapsed_seconds());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
