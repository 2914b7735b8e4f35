#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "rayknit/compute/context.h"
#include "rayknit/io/file.h"

namespace rayknit::pipeline {

/// A hash of everything that a result depends on. A later run reuses the result only if its fingerprint is equal.
class Fingerprint {
 public:
  /// The values must have no padding.
  template <class... Values>
  Fingerprint& add(const Values&... values) {
    (add_bytes(std::as_bytes(std::span(&values, 1))), ...);
    return *this;
  }
  Fingerprint& add_range(const auto& values) { return add_bytes(std::as_bytes(std::span(values))); }
  /// Adds the file's size and mtime, which suffice for a file that a program wrote.
  Fingerprint& add_file_signature(const Path& path);
  /// Adds the name and the contents of each file. All ranks call it, and each reads its part of `paths`.
  Fingerprint& add_file_contents(const Context& context, std::span<const Path> paths);

  [[nodiscard]] std::string to_string() const;
  /// Returns the upper 53 bits, which a Communicator can reduce exactly.
  [[nodiscard]] double to_double() const { return static_cast<double>(hash_ >> 11); }

 private:
  Fingerprint& add_bytes(std::span<const std::byte> bytes);

  std::uint64_t hash_ = 0;
};

/// Throws InputError unless all ranks pass the same fingerprint.
void require_equal_on_all_ranks(const Communicator& communicator, const Fingerprint& fingerprint);

}  // namespace rayknit::pipeline
