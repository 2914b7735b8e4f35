#pragma once

#include "rayknit/io/file.h"
#include "rayknit/pipeline/report/report.h"

namespace rayknit::cli {

/// Prints a line for each stage of `report`, and the location of the results, to standard error.
void print_summary(const Report& report, const Path& output);

}  // namespace rayknit::cli
