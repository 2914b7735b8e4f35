#pragma once

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "rayknit/core/error.h"

namespace rayknit::io {

/// Prefetches frames on its own threads, at most two frames per thread ahead of the consumer.
template <class Frame>
class FrameQueue {
 public:
  /// Calls read_frame(index) for each index below `frame_count`. A `thread_count` below 1 is treated as 1, and a single
  /// thread reads in ascending order.
  FrameQueue(std::size_t frame_count, int thread_count, std::function<Frame(std::size_t)> read_frame)
      : frame_count_(frame_count), read_frame_(std::move(read_frame)), slots_(2 * std::max(thread_count, 1)) {
    while (workers_.size() < std::min(slots_.size() / 2, frame_count)) {
      workers_.emplace_back([this](const std::stop_token& stop_token) { run_worker(stop_token); });
    }
  }

  /// Returns the next frame, or rethrows the exception from reading it. Later frames remain available after that.
  Frame pop() {
    std::unique_lock lock(mutex_);
    if (popped_count_ == frame_count_)
      throw Error("FrameQueue::pop() was called more than frame_count=" + std::to_string(frame_count_) + " times");
    std::future<Frame>& slot = slots_[popped_count_ % slots_.size()];
    state_changed_.wait(lock, [&] { return slot.valid(); });
    std::future<Frame> frame = std::move(slot);
    ++popped_count_;
    lock.unlock();
    state_changed_.notify_all();
    return frame.get();
  }

 private:
  void run_worker(const std::stop_token& stop_token) {
    std::unique_lock lock(mutex_);
    while (true) {
      state_changed_.wait(lock, stop_token, [&] { return started_count_ < popped_count_ + slots_.size(); });
      if (stop_token.stop_requested() || started_count_ == frame_count_) return;
      const std::size_t index = started_count_++;
      lock.unlock();
      std::packaged_task<Frame()> task([&] { return read_frame_(index); });
      task();
      lock.lock();
      slots_[index % slots_.size()] = task.get_future();
      state_changed_.notify_all();
    }
  }

  std::size_t frame_count_;
  std::function<Frame(std::size_t)> read_frame_;
  std::mutex mutex_;
  std::condition_variable_any state_changed_;
  /// A ring buffer indexed by frame index modulo its size. A slot is valid once its frame is decoded.
  std::vector<std::future<Frame>> slots_;
  std::size_t started_count_ = 0;
  std::size_t popped_count_ = 0;
  /// Declared last, so that the threads are joined before the other members are destroyed.
  std::vector<std::jthread> workers_;
};

}  // namespace rayknit::io
