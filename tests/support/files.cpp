#include "support/files.h"

#include <cstdlib>

namespace rayknit {

TemporaryDirectory::TemporaryDirectory() {
  std::string pattern = std::filesystem::temp_directory_path() / "rayknit-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot create the temporary directory " + pattern);
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

std::map<std::string, std::string> read_directory_files(const Path& directory) {
  std::map<std::string, std::string> contents;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file()) contents[entry.path().lexically_relative(directory)] = read_file(entry.path());
  }
  return contents;
}

std::string replace_all(std::string text, std::string_view pattern, std::string_view replacement) {
  std::size_t offset = text.find(pattern);
  EXPECT_NE(offset, std::string::npos) << "the text does not contain the pattern: " << pattern;
  for (; offset != std::string::npos; offset = text.find(pattern, offset + replacement.size()))
    text.replace(offset, pattern.size(), replacement);
  return text;
}

void replace_in_file(const Path& path, std::string_view pattern, std::string_view replacement) {
  write_file(path, replace_all(read_file(path), pattern, replacement));
}

Path get_test_data_path(const Path& name) {
  const char* root = std::getenv("RAYKNIT_TEST_DATA");
  return root == nullptr || !std::filesystem::is_directory(root) ? Path() : Path(root) / "data" / name;
}

}  // namespace rayknit
