#pragma once

#include <cstddef>
#include <filesystem>

namespace rayknit {

/// Returns the bytes that this process can still allocate without swapping, being throttled or being killed: the
/// minimum over the machine and all ancestor cgroups, where containers, systemd and Slurm set their limits. `root` is
/// the directory that contains proc/ and sys/.
std::size_t get_available_host_memory(const std::filesystem::path& root = "/");

/// Returns the bytes that this process can still map under `ulimit -v` and `ulimit -d`, less a reserve for the stacks
/// and heaps of `thread_count` threads. The result is huge if neither limit is set.
std::size_t get_available_address_space(int thread_count);

/// Returns the current resident set size in bytes.
std::size_t get_resident_host_memory();

/// Returns the peak resident set size in bytes.
std::size_t get_peak_host_memory();

}  // namespace rayknit
