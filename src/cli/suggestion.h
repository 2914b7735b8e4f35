#pragma once

#include <CLI/CLI.hpp>
#include <span>

namespace rayknit::cli {

/// Returns a line for each argument that is a likely misspelling of a command, or of a flag of the selected command.
std::string format_suggestions(const CLI::App& app, std::span<const char* const> arguments);

}  // namespace rayknit::cli
