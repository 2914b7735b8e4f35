#pragma once

// Runs the ranks of a job as threads of the test, which is much faster than starting MPI.

#include <barrier>
#include <functional>
#include <thread>

#include "rayknit/mesh/simplify/rank_exchange.h"

namespace rayknit {

/// Calls body(exchange) on `rank_count` threads. Their communicator has no all_reduce_min(), and `body` must not throw.
inline void run_on_thread_ranks(int rank_count, const std::shared_ptr<BlobStore>& blob_store,
                                const std::function<void(const meshing::RankExchange&)>& body) {
  struct Job {
    std::barrier<> barrier;
    std::vector<std::vector<double>> terms;
  };
  class ThreadCommunicator final : public Communicator {
   public:
    ThreadCommunicator(Job& job, RankInfo info) : job_(job), info_(info) {}

    [[nodiscard]] RankInfo get_rank_info() const override { return info_; }
    void barrier() const override { job_.barrier.arrive_and_wait(); }
    void all_reduce_sum(std::span<double> values) const override {
      job_.terms[info_.rank].assign_range(values);
      barrier();
      for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = 0;
        for (const std::vector<double>& term : job_.terms) values[i] += term[i];
      }
      barrier();
    }

   private:
    Job& job_;
    RankInfo info_;
  };

  Job job{std::barrier<>(rank_count), std::vector<std::vector<double>>(rank_count)};
  std::vector<std::jthread> threads;
  threads.reserve(rank_count);
  for (int rank = 0; rank < rank_count; ++rank) {
    threads.emplace_back([&, rank] {
      const ThreadCommunicator communicator(job, {rank, rank_count});
      body({&communicator, blob_store});
    });
  }
}

}  // namespace rayknit
