#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include <cstdlib>

#include "support/files.h"

namespace rayknit {

struct CommandResult {
  int status;
  std::string out;
  std::string err;
};

/// Runs a shell command in `directory`, and captures its exit status and output.
inline CommandResult run_shell(const Path& directory, std::string_view command) {
  const TemporaryDirectory capture_directory;
  // NOLINTNEXTLINE(bugprone-command-processor): the tests run commands through a shell, as users do.
  const int status = std::system(fmt::format("cd \"{}\" && {} >'{}' 2>'{}'", directory.string(), command,
                                             (capture_directory / "out").string(), (capture_directory / "err").string())
                                     .c_str());
  return {WEXITSTATUS(status), read_file(capture_directory / "out"), read_file(capture_directory / "err")};
}

inline CommandResult run_shell(const TemporaryDirectory& directory, std::string_view command) {
  return run_shell(directory.path(), command);
}

inline bool has_ffmpeg() { return run_shell("/", "ffmpeg -version").status == 0; }

/// Returns a shell command that runs the rayknit executable in the test binary's directory with `arguments`.
inline std::string make_rayknit_command(std::string_view arguments) {
  const Path program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("rayknit");
  return fmt::format("'{}' {}", program.string(), arguments);
}

inline CommandResult run_rayknit(const TemporaryDirectory& directory, std::string_view arguments) {
  return run_shell(directory, make_rayknit_command(arguments));
}

/// Returns whether the command was built with Open MPI, whose options make_mpirun_command() uses.
inline bool has_mpi() {
  static const bool is_open_mpi =
      run_shell("/", "'" RAYKNIT_MPIRUN "' --version 2>&1 | grep -Eq 'Open ?(MPI|RTE)'").status == 0;
  return is_open_mpi;
}

/// Returns the prefix of a command that launches ranks on this machine, as any user and on any number of cores. A
/// timeout terminates deadlocked ranks. Each launcher gets its own `session_directory`, since concurrent launchers race
/// on a shared one. Leak and deadlock detection are off, because Open MPI leaks and acquires its locks in both orders.
inline std::string make_mpirun_command(const TemporaryDirectory& session_directory) {
  return fmt::format(
      "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 TSAN_OPTIONS=detect_deadlocks=0 TMPDIR='{}' '" RAYKNIT_MPIRUN
      "' --allow-run-as-root --oversubscribe --bind-to none --stdin none --timeout 600",
      session_directory.path().string());
}

inline CommandResult run_rayknit_on_ranks(int rank_count, const TemporaryDirectory& directory,
                                          std::string_view arguments) {
  const TemporaryDirectory session_directory;
  return run_shell(directory, fmt::format("{} -n {} {}", make_mpirun_command(session_directory), rank_count,
                                          make_rayknit_command(arguments)));
}

}  // namespace rayknit
