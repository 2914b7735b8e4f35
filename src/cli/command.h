#pragma once

#include <CLI/CLI.hpp>
#include <memory>

#include "cli/option_flags.h"
#include "rayknit/pipeline/reconstruct.h"

namespace rayknit::cli {

/// Whether several MPI ranks can run a command together.
enum class RankSupport { single_process, multiple_ranks };

struct CommandInfo {
  std::string name;
  std::string description;
  /// A command line without the program's name.
  std::string example;
  RankSupport rank_support = RankSupport::multiple_ranks;
  /// Whether the command changes no file before it has used the device.
  bool is_transactional = false;
};

/// The base of every subcommand: it parses the common flags, creates the context and prints the report.
class Command {
 public:
  Command(CLI::App& app, const CommandInfo& info);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  [[nodiscard]] bool is_selected() const { return parser->parsed(); }
  /// Creates the context, prints which device it uses, and runs the command. Returns the exit status.
  int execute(const Communicator& communicator);

 protected:
  /// Called after parsing and before the context is created. May throw CLI::ParseError.
  virtual void configure_context(ContextOptions& /*options*/) {}
  /// Returns the exit status.
  virtual int run(const Context& context) = 0;

  void add_input_argument(Path& input, const std::string& description);
  void add_output_directory_flag(Path& output_directory);
  /// Prints the warnings, and the report or its summary, on the root rank. Returns the exit status for success.
  [[nodiscard]] int print_report(const Context& context, const Report& report, const Path& output) const;

  CLI::App* parser;
  RankSupport rank_support;
  bool prints_json = false;
  bool is_quiet = false;

 private:
  /// Waits until the device is open.
  void print_device_once(const Context& context) const;

  bool is_transactional_;
  mutable bool has_printed_device_ = false;
  ContextOptions context_options_;
};

std::unique_ptr<Command> make_reconstruct_command(CLI::App& app);
std::unique_ptr<Command> make_demo_command(CLI::App& app);
std::unique_ptr<Command> make_sfm_command(CLI::App& app);
std::unique_ptr<Command> make_adjust_command(CLI::App& app);
std::unique_ptr<Command> make_stereo_command(CLI::App& app);
std::unique_ptr<Command> make_fuse_command(CLI::App& app);
std::unique_ptr<Command> make_track_command(CLI::App& app);
std::unique_ptr<Command> make_mesh_command(CLI::App& app);
std::unique_ptr<Command> make_texture_command(CLI::App& app);
std::unique_ptr<Command> make_convert_command(CLI::App& app);
std::unique_ptr<Command> make_colmap_command(CLI::App& app);
std::unique_ptr<Command> make_info_command(CLI::App& app);

}  // namespace rayknit::cli
