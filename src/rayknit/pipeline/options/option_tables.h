#pragma once

#include "rayknit/core/option_table.h"
#include "rayknit/pipeline/options/option_groups.h"
#include "rayknit/synthetic/options.h"

namespace rayknit::pipeline {

// Each function returns the table whose rows point to the members of its argument.

OptionTable make_option_table(ContextOptions& options);
/// The members of `options.adjust` have their own table. Here it is the flag `adjust`.
OptionTable make_option_table(ReconstructOptions& options);
OptionTable make_option_table(SurfaceOptions& options);
OptionTable make_option_table(AdjustModelOptions& options);
OptionTable make_option_table(ConvertOptions& options);
OptionTable make_option_table(FuseOptions& options);
OptionTable make_option_table(SfmOptions& options);
OptionTable make_option_table(TextureOptions& options);
/// The `scene` parameter of demo().
OptionTable make_option_table(SyntheticOptions& options);
/// The `to` parameter of adjust().
OptionTable make_option_table(std::optional<BundleFormat>& format);

/// Returns the names of the rows of all tables. A name that several tables have is repeated.
std::vector<std::string_view> list_option_names();

}  // namespace rayknit::pipeline
