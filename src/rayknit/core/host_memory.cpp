#include "rayknit/core/host_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <sstream>
#include <string>

namespace rayknit {
namespace {

using Path = std::filesystem::path;

/// Returns the number that follows `key` at the start of a line. With an empty key, returns the file's first number.
std::optional<std::size_t> read_number(const Path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::size_t value = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> value) return value;
  }
  return std::nullopt;
}

/// The files of one cgroup version.
struct CgroupFiles {
  /// The text from the first colon to the path in the hierarchy's line of /proc/self/cgroup.
  std::string_view controller;
  const char* mount_point;
  /// A process is killed at the first limit. At the second, if any, it is throttled and its memory is swapped out.
  std::array<const char*, 2> limit_files;
  /// The keys in memory.stat of anonymous memory, and of tmpfs and shared memory. The remainder of the page cache does
  /// not count as usage, since the kernel can reclaim it without swapping.
  std::array<std::string_view, 2> usage_keys;
};

constexpr CgroupFiles cgroup_versions[] = {
    {"::", "sys/fs/cgroup", {"memory.max", "memory.high"}, {"anon ", "shmem "}},
    {":memory:", "sys/fs/cgroup/memory", {"memory.limit_in_bytes", nullptr}, {"total_rss ", "total_shmem "}}};

/// Returns the bytes that the cgroup in `directory` can still allocate. The result is huge if it has no limit.
std::size_t read_cgroup_available_bytes(const Path& directory, const CgroupFiles& files) {
  std::size_t limit = SIZE_MAX;
  for (const char* name : files.limit_files) {
    if (name != nullptr) limit = std::min(limit, read_number(directory / name).value_or(SIZE_MAX));
  }
  if (limit == SIZE_MAX) return limit;
  std::size_t usage = 0;
  for (const std::string_view key : files.usage_keys) usage += read_number(directory / "memory.stat", key).value_or(0);
  return limit - std::min(limit, usage);
}

/// Returns the soft limit of `resource` minus the usage under `status_key` in /proc/self/status, or SIZE_MAX if the
/// resource is unlimited.
std::size_t get_remaining_resource_bytes(int resource, std::string_view status_key) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return SIZE_MAX;
  const std::size_t usage = 1024 * read_number("/proc/self/status", status_key).value_or(0);
  return limit.rlim_cur - std::min<std::size_t>(limit.rlim_cur, usage);
}

}  // namespace

std::size_t get_available_host_memory(const Path& root) {
  std::size_t available = 1024 * read_number(root / "proc/meminfo", "MemAvailable:").value_or(SIZE_MAX / 1024);
  available = std::min(available, static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE));
  std::ifstream cgroups(root / "proc/self/cgroup");
  for (std::string line; std::getline(cgroups, line);) {
    for (const CgroupFiles& files : cgroup_versions) {
      const std::size_t offset = line.find(files.controller);
      if (offset != line.find(':')) continue;
      Path directory = root / files.mount_point;
      for (const Path& component : Path("./" + line.substr(offset + files.controller.size()))) {
        directory /= component;
        available = std::min(available, read_cgroup_available_bytes(directory, files));
      }
    }
  }
  return available;
}

std::size_t get_available_address_space(int thread_count) {
  // A thread maps a stack of up to 8 MiB, and glibc's malloc maps an arena of 64 MiB for it. Little of either becomes
  // resident. The reserve is capped, since a program with many threads can limit the arena count, as the command does.
  constexpr std::size_t reserved_bytes_per_thread = std::size_t{72} << 20;
  const std::size_t available = std::min(get_remaining_resource_bytes(RLIMIT_AS, "VmSize:"),
                                         get_remaining_resource_bytes(RLIMIT_DATA, "VmData:"));
  return available - std::min(available / 2, thread_count * reserved_bytes_per_thread);
}

std::size_t get_resident_host_memory() { return 1024 * read_number("/proc/self/status", "VmRSS:").value_or(0); }

std::size_t get_peak_host_memory() {
  // ru_maxrss includes the peak of the program that executed this one, so it is only a fallback for a missing VmHWM.
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return 1024 * read_number("/proc/self/status", "VmHWM:").value_or(usage.ru_maxrss);
}

}  // namespace rayknit
