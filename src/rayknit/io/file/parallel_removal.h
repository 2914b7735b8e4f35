#pragma once

#include "rayknit/core/threads.h"
#include "rayknit/io/file.h"

namespace rayknit::io {

/// Removes as much as it can of `directory` and its contents, on all threads, and ignores errors. The files of each
/// directory are removed before those of its subdirectories. Symbolic links are not followed.
void remove_directory_tree(const Threads& threads, const Path& directory);

}  // namespace rayknit::io
