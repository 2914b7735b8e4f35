// A libFuzzer target: rayknit_fuzz --parser=NAME CORPUS. An input's first byte selects a sample, and the
// remaining bytes replace that sample's file.

#include <cstdint>
#include <fstream>

#include "support/files.h"
#include "support/parsers.h"

namespace {

struct FuzzTarget {
  rayknit::ParserSample sample;
  rayknit::Path file;
};

std::vector<FuzzTarget> targets;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* argument_count, char*** arguments) {
  static const rayknit::TemporaryDirectory directory;
  const std::string parser_argument = *argument_count > 2 ? (*arguments)[1] : "";
  for (const rayknit::ParserSample& sample : rayknit::make_parser_samples()) {
    if (parser_argument != "--parser=" + sample.parser_name) continue;
    const std::string target_name = std::to_string(targets.size());
    if (const rayknit::Path corpus_directory = (*arguments)[2]; is_directory(corpus_directory))
      rayknit::write_file(corpus_directory / target_name,
                          static_cast<char>(targets.size()) + sample.files.at(sample.file_name));
    targets.push_back({sample, sample.write_files(directory / target_name)});
  }
  if (targets.empty())
    throw rayknit::InputError("pass --parser=NAME, as in tests/support/parsers.cpp, and a corpus directory");
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* bytes, std::size_t size) {
  if (size == 0) return 0;
  const FuzzTarget& target = targets[bytes[0] % targets.size()];
  std::ofstream(target.file).write(reinterpret_cast<const char*>(bytes + 1), static_cast<std::streamsize>(size - 1));
  try {
    target.sample.parse_file(target.file);
  } catch (const rayknit::InputError&) {
    // Reported errors are the expected result for an invalid file.
  }
  return 0;
}
