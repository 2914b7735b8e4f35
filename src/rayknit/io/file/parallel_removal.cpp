#include "rayknit/io/file/parallel_removal.h"

#include <unistd.h>

#include <vector>

namespace rayknit::io {

void remove_directory_tree(const Threads& threads, const Path& directory) {
  std::vector<Path> files, subdirectories;
  std::error_code error, type_error;
  if (is_symlink(directory, type_error)) return;
  for (std::filesystem::directory_iterator entry(directory, error); !error && entry != std::default_sentinel;
       entry.increment(error)) {
    const bool is_subdirectory = !entry->is_symlink(type_error) && entry->is_directory(type_error);
    (is_subdirectory ? subdirectories : files).push_back(entry->path());
  }
  // Most of the time goes into releasing a file's cached pages and blocks, which holds no lock on the directory.
  threads.for_each(files.size(), [&](std::size_t i) { unlink(files[i].c_str()); });
  threads.for_each(subdirectories.size(), [&](std::size_t i) { remove_directory_tree(threads, subdirectories[i]); });
  rmdir(directory.c_str());
}

}  // namespace rayknit::io
