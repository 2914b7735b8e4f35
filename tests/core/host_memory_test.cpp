#include "rayknit/core/host_memory.h"

#include <sys/resource.h>

#include <fstream>

#include "rayknit/compute/context.h"
#include "support/files.h"

namespace rayknit {
namespace {

class HostMemory : public testing::Test {
 protected:
  HostMemory() {
    write_file(root / "proc/meminfo", "MemTotal:  900000 kB\nMemFree:  1000 kB\nMemAvailable:   500000 kB\n");
  }

  TemporaryDirectory root;
};

TEST_F(HostMemory, EqualsMemAvailableWithoutACgroupLimit) {
  write_file(root / "proc/self/cgroup", "0::/\n");
  write_file(root / "sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 512'000'000);
}

TEST_F(HostMemory, IsBoundedByEachAncestorCgroup) {
  write_file(root / "proc/self/cgroup", "0::/slurm/job_7/step_0\n");
  write_file(root / "sys/fs/cgroup/slurm/job_7/step_0/memory.max", "400000000\n");
  write_file(root / "sys/fs/cgroup/slurm/job_7/memory.max", "300000000\n");
  write_file(root / "sys/fs/cgroup/slurm/job_7/memory.stat", "anon 20000000\nfile 250000000\nanon_thp 5\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 280'000'000);
}

TEST_F(HostMemory, IsBoundedByACgroupV1Container) {
  // The container sees its own group at the root.
  write_file(root / "proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
  write_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "100000000\n");
  write_file(root / "sys/fs/cgroup/memory/memory.stat", "rss 1\ntotal_rss_huge 2\ntotal_rss 30000000\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 70'000'000);
}

TEST_F(HostMemory, IsBoundedByTheLowerOfMemoryHighAndMemoryMax) {
  write_file(root / "proc/self/cgroup", "0::/service\n");
  write_file(root / "sys/fs/cgroup/service/memory.stat", "anon 20000000\n");
  write_file(root / "sys/fs/cgroup/service/memory.high", "200000000\n");
  write_file(root / "sys/fs/cgroup/service/memory.max", "max\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 180'000'000);
  write_file(root / "sys/fs/cgroup/service/memory.max", "100000000\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 80'000'000);
}

TEST_F(HostMemory, CountsTmpfsPagesAsUsed) {
  write_file(root / "proc/self/cgroup", "0::/\n");
  write_file(root / "sys/fs/cgroup/memory.max", "300000000\n");
  write_file(root / "sys/fs/cgroup/memory.stat", "anon 20000000\nfile 250000000\nshmem_thp 5\nshmem 200000000\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 80'000'000);

  write_file(root / "proc/self/cgroup", "4:memory:/\n");
  write_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "100000000\n");
  write_file(root / "sys/fs/cgroup/memory/memory.stat", "shmem 1\ntotal_rss 30000000\ntotal_shmem 60000000\n");
  EXPECT_EQ(get_available_host_memory(root.path()), 10'000'000);
}

/// Returns the size in bytes under `key` in /proc/self/status.
std::size_t read_status_bytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return 1024 * std::stoull(line.substr(key.size()));
  }
  return 0;
}

TEST_F(HostMemory, DefaultBudgetFitsInTheResourceLimits) {
  constexpr std::size_t available_bytes = std::size_t{400} << 20;
  for (const auto& [resource, key] : {std::pair{RLIMIT_AS, "VmSize:"}, std::pair{RLIMIT_DATA, "VmData:"}}) {
    rlimit previous{};
    ASSERT_EQ(getrlimit(resource, &previous), 0);
    const rlimit lowered{read_status_bytes(key) + available_bytes, previous.rlim_max};
    ASSERT_EQ(setrlimit(resource, &lowered), 0);
    const std::size_t budget = Context({.device = "cpu", .threads = 1}).host_memory();
    ASSERT_EQ(setrlimit(resource, &previous), 0);
    // The budget is 80% of what remains after the reserve for one thread, and after the context's own mappings.
    EXPECT_LE(budget, (available_bytes - (std::size_t{64} << 20)) / 10 * 8) << key;
    EXPECT_GT(budget, available_bytes / 4) << key;
  }
}

}  // namespace
}  // namespace rayknit
