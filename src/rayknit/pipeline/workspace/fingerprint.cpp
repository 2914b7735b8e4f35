#include "rayknit/pipeline/workspace/fingerprint.h"

#include <fmt/format.h>

#include <array>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_hash.h"
#include "rayknit/pipeline/workspace/manifest.h"

namespace rayknit::pipeline {

Fingerprint& Fingerprint::add_bytes(std::span<const std::byte> bytes) {
  hash_ = io::hash_bytes(bytes, hash_);
  return *this;
}

Fingerprint& Fingerprint::add_file_signature(const Path& path) {
  return add(get_file_signature(path).value_or(FileSignature{}));
}

Fingerprint& Fingerprint::add_file_contents(const Context& context, std::span<const Path> paths) {
  const Communicator& communicator = context.get_communicator();
  require_equal_on_all_ranks(communicator, Fingerprint().add(paths.size()));
  std::vector<double> hashes(paths.size());
  context.threads().for_each(paths.size(), [&](std::size_t i) {
    if (static_cast<int>(i % communicator.size()) != communicator.get_rank()) return;
    Fingerprint file;
    file.add_range(paths[i].filename().native());
    try {
      file.add(io::hash_file(paths[i], &context.threads()));
    } catch (const InputError&) {
      // Reported by the stage that reads the file, together with the other unreadable ones.
    }
    hashes[i] = file.to_double();
  });
  communicator.barrier();
  communicator.all_reduce_sum(hashes);
  return add_range(hashes);
}

std::string Fingerprint::to_string() const { return fmt::format("{:016x}", hash_); }

void require_equal_on_all_ranks(const Communicator& communicator, const Fingerprint& fingerprint) {
  std::array bounds = {fingerprint.to_double(), -fingerprint.to_double()};
  communicator.barrier();
  communicator.all_reduce_min(bounds);
  if (bounds[0] == -bounds[1]) return;
  throw InputError(
      "the ranks differ in their inputs or options, or in the cameras that their devices computed; give all the same "
      "command and one kind of device");
}

}  // namespace rayknit::pipeline
