#pragma once

#include <CLI/CLI.hpp>

#include "rayknit/pipeline/options/option_tables.h"

namespace rayknit::cli {

/// Adds a flag for each row of `table`, in the help section of the first group that reads it, or in `default_section`.
/// Skips flags that `parser` already has. A value outside a row's constraint is a usage error. Returns the added flags.
std::vector<CLI::Option*> add_option_flags(CLI::App& parser, const OptionTable& table,
                                           const std::string& default_section = "Options");

/// Adds the flags of bundle adjustment and their shorthands, except those that `parser` already has. Returns the added
/// flags.
std::vector<CLI::Option*> add_adjust_flags(CLI::App& parser, AdjustModelOptions& options);

/// The flags of `reconstruct` and `stereo`, which include those of bundle adjustment.
class ReconstructFlags {
 public:
  ReconstructFlags(CLI::App& parser, OptionGroupSet excluded_groups);
  ReconstructFlags(const ReconstructFlags&) = delete;
  ReconstructFlags& operator=(const ReconstructFlags&) = delete;

  /// Valid after parsing.
  [[nodiscard]] ReconstructOptions get_options() const;

 private:
  ReconstructOptions options_;
  AdjustModelOptions adjust_options_;
};

}  // namespace rayknit::cli
