#include <malloc.h>
#include <sys/resource.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "cli/command.h"
#include "cli/messages.h"
#include "cli/suggestion.h"
#include "mpi/join.h"

namespace {

constexpr int failure_status = 1;
constexpr int usage_error_status = 2;

/// Joins the launcher's job, if there is one, and stores it in `job`.
const rayknit::Communicator& connect_ranks(std::unique_ptr<rayknit::Job>& job) {
  if (!job) job = rayknit::join_job();
  return job ? *job : rayknit::Communicator::get_single_process();
}

int run_command_line(int argc, char** argv, std::unique_ptr<rayknit::Job>& job) {
  using namespace rayknit::cli;
  CLI::App app("Cameras, depth maps, clouds and meshes, on the CPU or an NVIDIA GPU", "rayknit");
  app.set_version_flag("--version", "rayknit " RAYKNIT_VERSION);
  app.require_subcommand(1);
  const std::array commands = {make_reconstruct_command(app), make_demo_command(app),   make_sfm_command(app),
                               make_adjust_command(app),      make_stereo_command(app), make_fuse_command(app),
                               make_track_command(app),       make_mesh_command(app),   make_texture_command(app),
                               make_convert_command(app),     make_colmap_command(app), make_info_command(app)};
  std::vector<const char*> arguments(argv, argv + argc);
  // Some scripts take COLMAP's path as one word, so a link of that name runs `rayknit colmap`.
  if (argc > 0 && rayknit::Path(argv[0]).filename() == "colmap") arguments.insert(arguments.begin() + 1, "colmap");
  try {
    app.parse(static_cast<int>(arguments.size()), arguments.data());
    return (*std::ranges::find_if(commands, &Command::is_selected))->execute(connect_ranks(job));
  } catch (const CLI::ParseError& error) {
    // --help and --version need no other ranks, so they work in any launcher's environment.
    if (error.get_exit_code() == 0) return app.exit(error);
    if (connect_ranks(job).is_root()) {
      std::fputs(format_suggestions(app, std::span(arguments).subspan(1)).c_str(), stderr);
      app.exit(error);
    }
    return usage_error_status;
  }
}

void report_fatal_error(const rayknit::Job* job, std::string_view library_message) {
  const std::string message = rayknit::cli::format_message(library_message);
  if (job == nullptr) {
    std::fprintf(stderr, "error: %s\n", message.c_str());
    return;
  }
  // An error that occurs on all ranks is printed once: the root rank aborts the others during this delay.
  if (!job->is_root()) std::this_thread::sleep_for(std::chrono::seconds(2));
  std::fprintf(stderr, "error: rank %d: %s\n", job->get_rank(), message.c_str());
  job->abort(failure_status);
}

}  // namespace

int main(int argc, char** argv) {
  // Load all kernels when the device opens, so that no stage stalls at the first launch of each.
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  // One stream needs only one of the driver's eight queues. Opening and closing the others takes 0.1 s.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 0);
  // Under `ulimit -v`, a malloc arena of 64 MiB for each thread would exhaust the address space.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
  std::unique_ptr<rayknit::Job> job;
  try {
    return run_command_line(argc, argv, job);
  } catch (const std::bad_alloc&) {
    report_fatal_error(job.get(), "out of memory; use a smaller input, or lower `max_image_size`");
  } catch (const std::exception& error) {
    report_fatal_error(job.get(), error.what());
  }
  return failure_status;
}
