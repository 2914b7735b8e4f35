#include "mpi/join.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "rayknit/core/error.h"

namespace rayknit {
namespace {

bool has_environment_variable(const char* variable) { return std::getenv(variable) != nullptr; }

/// Returns nullopt if no launcher reports a rank count. The innermost launcher takes precedence: mpirun may itself run
/// under Slurm.
std::optional<int> read_launcher_rank_count() {
  // A batch script has SLURM_NTASKS, but only a step of srun has SLURM_STEP_NUM_TASKS.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* value = std::getenv(variable)) return std::strtol(value, nullptr, 10);
  }
  return std::nullopt;
}

/// Returns whether this process was started from the shell of `srun --pty`. It then inherits the variables of a step
/// with several tasks, but the other tasks do not run the command.
bool is_in_interactive_srun_shell() {
  // The ranks of an mpirun or srun in that shell inherit SLURM_PTY_PORT too, but their streams are not its terminal.
  const char* task_pid = std::getenv("SLURM_TASK_PID");
  if (task_pid == nullptr || !has_environment_variable("SLURM_PTY_PORT") ||
      has_environment_variable("OMPI_COMM_WORLD_SIZE") || (isatty(STDIN_FILENO) == 0 && isatty(STDERR_FILENO) == 0)) {
    return false;
  }
  // An interactive shell runs each command in a new process group, whereas a task's script keeps the task's group.
  const long task = std::strtol(task_pid, nullptr, 10);
  return task != getpid() && task != getpgrp();
}

[[noreturn]] void throw_launch_error(std::string_view reason) {
  throw Error(
      fmt::format("rayknit was started as one of several ranks, but {}. If each process has a task of its own, "
                  "set RAYKNIT_ALONE=1",
                  reason));
}

}  // namespace

std::unique_ptr<Job> join_job() {
  if (has_environment_variable("RAYKNIT_ALONE") || is_in_interactive_srun_shell()) return nullptr;
  const std::optional<int> rank_count = read_launcher_rank_count();
  // PMIx reports the rank count only after initialization.
  if (rank_count ? *rank_count <= 1 : !has_environment_variable("PMIX_RANK")) return nullptr;

  constexpr std::string_view not_connected_reason =
      "MPI does not connect them; use srun --mpi=pmix, or the mpirun of the MPI that rayknit was built with";
  if (!has_environment_variable("OMPI_COMM_WORLD_SIZE") && !has_environment_variable("PMI_SIZE") &&
      !has_environment_variable("PMIX_RANK"))
    throw_launch_error(not_connected_reason);

  const std::filesystem::path module_path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/librayknit_mpi.so";
  // RTLD_GLOBAL is needed because the plugins that MPI loads resolve symbols in its library.
  void* library = dlopen(module_path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    throw_launch_error(
        fmt::format("cannot load its support for MPI ({}); install Open MPI, and build with it", dlerror()));
  }
  std::unique_ptr<Job> job(reinterpret_cast<decltype(&rayknit_join_job)>(dlsym(library, "rayknit_join_job"))());
  if (rank_count && job->size() == 1) throw_launch_error(not_connected_reason);
  return job;
}

}  // namespace rayknit
