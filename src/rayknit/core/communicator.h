#pragma once

#include <cstdint>
#include <span>

namespace rayknit {

/// One process's interface to the ranks of a job. The base class is a single-process job; the MPI module implements
/// multi-process ones. All ranks must make the same collective calls (all_reduce_sum, all_reduce_min,
/// count_device_sharing_ranks and barrier) in the same order, from their main thread.
class Communicator {
 public:
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  struct RankInfo {
    int rank = 0;
    int size = 1;
  };
  [[nodiscard]] virtual RankInfo get_rank_info() const { return {}; }
  /// Returns the rank and size within the group of ranks on this machine.
  [[nodiscard]] virtual RankInfo get_host_rank_info() const { return {}; }
  /// Returns the number of ranks whose CPU affinity overlaps this rank's, including itself.
  [[nodiscard]] virtual int get_core_sharing_rank_count() const { return 1; }

  /// These replace each value by its sum or minimum over all ranks. The result is bitwise identical on every rank.
  virtual void all_reduce_sum(std::span<double> /*values*/) const {}
  virtual void all_reduce_min(std::span<double> /*values*/) const {}
  /// Returns the number of ranks on this machine that pass the same `device_id`, including this one. The constructor of
  /// Context calls it. The default assumes that all ranks on the machine share one device.
  [[nodiscard]] virtual int count_device_sharing_ranks(std::uint64_t /*device_id*/) const {
    return get_host_rank_info().size;
  }
  /// Blocks until all ranks have called it, without busy-waiting.
  virtual void barrier() const {}

  [[nodiscard]] int get_rank() const { return get_rank_info().rank; }
  [[nodiscard]] int size() const { return get_rank_info().size; }
  [[nodiscard]] bool is_root() const { return get_rank() == 0; }

  static const Communicator& get_single_process() {
    static const Communicator instance;
    return instance;
  }
};

}  // namespace rayknit
