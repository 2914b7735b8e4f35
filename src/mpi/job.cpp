// MPI's default error handler aborts the job with its own message, so return codes are not checked here.

#include "mpi/job.h"

#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

namespace rayknit {
namespace {

using namespace std::chrono_literals;

/// Polls `request`, yielding for `yield_duration` and then sleeping `sleep_interval` between polls. MPI_Wait
/// busy-waits, which starves ranks that share a core.
void wait_for_request(MPI_Request request, std::chrono::microseconds yield_duration,
                      std::chrono::microseconds sleep_interval) {
  const auto yield_deadline = std::chrono::steady_clock::now() + yield_duration;
  for (int is_complete = 0; MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE), is_complete == 0;) {
    if (std::chrono::steady_clock::now() < yield_deadline) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(sleep_interval);
    }
  }
}

void all_reduce(std::span<double> values, MPI_Op operation) {
  // MPI allocates buffers of the message's size, and its counts are of type int.
  constexpr std::size_t max_chunk_size = std::size_t{1} << 22;
  for (std::size_t offset = 0; offset < values.size(); offset += max_chunk_size) {
    const std::span chunk = values.subspan(offset, std::min(max_chunk_size, values.size() - offset));
    // With MPI_IN_PLACE, Open MPI always reduces along a tree, whose root sends log N times as much as a rank in a
    // ring.
    const std::vector<double> local(chunk.begin(), chunk.end());
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(local.data(), chunk.data(), static_cast<int>(chunk.size()), MPI_DOUBLE, operation, MPI_COMM_WORLD,
                   &request);
    wait_for_request(request, 20ms, 100us);
  }
}

Communicator::RankInfo query_rank_info(MPI_Comm group) {
  Communicator::RankInfo info;
  MPI_Comm_rank(group, &info.rank);
  MPI_Comm_size(group, &info.size);
  return info;
}

int count_core_sharing_ranks(MPI_Comm host) {
  cpu_set_t local{};
  sched_getaffinity(0, sizeof local, &local);
  std::vector<cpu_set_t> affinities(query_rank_info(host).size);
  MPI_Allgather(&local, sizeof local, MPI_BYTE, affinities.data(), sizeof local, MPI_BYTE, host);
  return static_cast<int>(std::ranges::count_if(affinities, [&](cpu_set_t common) {
    CPU_AND(&common, &common, &local);
    return CPU_COUNT(&common) > 0;
  }));
}

class MpiJob final : public Job {
 public:
  MpiJob() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    world_info_ = query_rank_info(MPI_COMM_WORLD);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world_info_.rank, MPI_INFO_NULL, &host_);
    host_info_ = query_rank_info(host_);
    core_sharing_rank_count_ = count_core_sharing_ranks(host_);
  }

  ~MpiJob() override {
    // A rank that is still running may abort, and an abort reliably reaches only ranks that have not entered
    // MPI_Finalize.
    barrier();
    MPI_Comm_free(&host_);
    MPI_Finalize();
  }

  [[nodiscard]] RankInfo get_rank_info() const override { return world_info_; }
  [[nodiscard]] RankInfo get_host_rank_info() const override { return host_info_; }
  [[nodiscard]] int get_core_sharing_rank_count() const override { return core_sharing_rank_count_; }

  void all_reduce_sum(std::span<double> values) const override { all_reduce(values, MPI_SUM); }
  void all_reduce_min(std::span<double> values) const override { all_reduce(values, MPI_MIN); }

  [[nodiscard]] int count_device_sharing_ranks(std::uint64_t device_id) const override {
    std::vector<std::uint64_t> device_ids(host_info_.size);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(&device_id, 1, MPI_UINT64_T, device_ids.data(), 1, MPI_UINT64_T, host_, &request);
    wait_for_request(request, 100us, 1ms);
    return static_cast<int>(std::ranges::count(device_ids, device_id));
  }

  void barrier() const override {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    wait_for_request(request, 100us, 1ms);
  }

  void abort(int exit_status) const override { MPI_Abort(MPI_COMM_WORLD, exit_status); }

 private:
  /// The ranks on this machine.
  MPI_Comm host_ = MPI_COMM_NULL;
  RankInfo world_info_;
  RankInfo host_info_;
  int core_sharing_rank_count_ = 1;
};

}  // namespace
}  // namespace rayknit

rayknit::Job* rayknit_join_job() { return new rayknit::MpiJob; }
