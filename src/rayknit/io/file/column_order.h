#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "rayknit/io/file.h"

namespace rayknit::io {

/// Returns the column index of each of `names` in a table whose default column order is `names`. A header line or a
/// comment before the first data row overrides that order if its first `names.size()` fields include every name. An
/// element of `names` lists lowercase synonyms between bars, such as "|tx|x|".
std::vector<std::size_t> read_column_order(const Path& path, std::span<const std::string_view> names);

}  // namespace rayknit::io
