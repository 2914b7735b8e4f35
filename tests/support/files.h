#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>

#include "rayknit/core/error.h"
#include "rayknit/io/file.h"

namespace rayknit {

/// Creates an empty directory, and removes it recursively on destruction.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  [[nodiscard]] const Path& path() const { return path_; }
  Path operator/(const Path& name) const { return path_ / name; }

 private:
  Path path_;
};

/// Returns the contents of every file under `directory`, keyed by relative path.
std::map<std::string, std::string> read_directory_files(const Path& directory);

/// These replace every occurrence of `pattern`, and fail the test if there is none.
std::string replace_all(std::string text, std::string_view pattern, std::string_view replacement);
void replace_in_file(const Path& path, std::string_view pattern, std::string_view replacement);

/// Returns RAYKNIT_TEST_DATA/data/`name`, or an empty path if that variable does not name a directory.
Path get_test_data_path(const Path& name = {});

/// Matches a callable that throws an InputError whose message contains all `fragments`.
template <class... Fragments>
auto throws_input_error(const Fragments&... fragments) {
  return testing::ThrowsMessage<InputError>(testing::AllOf(testing::HasSubstr(fragments)...));
}

}  // namespace rayknit

#define SKIP_WITHOUT_TEST_DATA() \
  if (rayknit::get_test_data_path().empty()) GTEST_SKIP() << "needs real data: set RAYKNIT_TEST_DATA"
