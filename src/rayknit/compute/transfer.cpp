#include "rayknit/compute/transfer.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>

namespace rayknit {

#ifndef RAYKNIT_HAS_CUDA
// No context is on a GPU.
std::shared_ptr<void> gpu::make_priority_stream() { return nullptr; }
std::shared_ptr<void> gpu::make_event() { return nullptr; }
void gpu::record_event(void* /*event*/, void* /*stream*/) {}
void gpu::wait_for_event(void* /*event*/) {}
void gpu::enqueue_transfer(void* /*destination*/, const void* /*source*/, std::size_t /*bytes*/, void* /*stream*/) {}
void gpu::enqueue_copies(std::span<const MemoryCopy> /*copies*/, void* /*stream*/) {}
#endif

DeviceEvent::DeviceEvent(const Context& context) {
  if (!context.on_gpu()) return;
  void* const stream = context.backend().get_stream();
  state_ = std::make_shared<State>(gpu::make_event());
  gpu::record_event(state_->handle.get(), stream);
}

void DeviceEvent::wait() const {
  if (!state_ || state_->has_occurred) return;
  gpu::wait_for_event(state_->handle.get());
  state_->has_occurred = true;
}

void copy_on_device(const Context& context, std::span<const MemoryCopy> copies) {
  if (context.on_gpu()) return gpu::enqueue_copies(copies, context.backend().get_stream());
  const Threads& threads = context.threads();
  threads.for_each(copies.size(),
                   [&](std::size_t i) { threads.copy(copies[i].destination, copies[i].source, copies[i].bytes); });
}

void* TransferChannel::open_stream() {
  if (!stream_) {
    // Otherwise pinning would fault the pages in while it holds the driver's lock.
    buffer_.assign(buffer_bytes_, std::byte{});
    pin_ = context_.backend().pin(buffer_.data(), buffer_.size());
    events_ = {gpu::make_event(), gpu::make_event()};
    stream_ = gpu::make_priority_stream();
  }
  return stream_.get();
}

std::span<std::byte> TransferChannel::get_chunk(std::size_t chunk_index, std::size_t total_bytes) {
  return std::span(buffer_).subspan(chunk_index % 2 * get_chunk_bytes(),
                                    std::min(get_chunk_bytes(), total_bytes - chunk_index * get_chunk_bytes()));
}

void TransferChannel::enqueue_chunk(std::size_t chunk_index, void* destination, const void* source, std::size_t bytes) {
  gpu::enqueue_transfer(destination, source, bytes, stream_.get());
  gpu::record_event(events_.at(chunk_index % 2).get(), stream_.get());
}

void TransferChannel::wait_for_chunk(std::size_t chunk_index) const {
  gpu::wait_for_event(events_.at(chunk_index % 2).get());
}

void TransferChannel::upload(void* device, std::size_t bytes,
                             const std::function<void(std::size_t, std::span<std::byte>)>& fill) {
  auto* const destination = static_cast<std::byte*>(device);
  if (!context_.on_gpu()) return fill(0, {destination, bytes});
  open_stream();
  std::size_t i = 0;
  for (; i * get_chunk_bytes() < bytes; ++i) {
    // Even the first two chunks wait, since a transfer that ended with an exception may still be using the buffer.
    wait_for_chunk(i);
    const std::span chunk = get_chunk(i, bytes);
    fill(i * get_chunk_bytes(), chunk);
    enqueue_chunk(i, destination + i * get_chunk_bytes(), chunk.data(), chunk.size());
  }
  if (i > 0) wait_for_chunk(i - 1);
}

void TransferChannel::download(const void* device, std::size_t bytes,
                               const std::function<void(std::size_t, std::span<const std::byte>)>& consume) {
  const auto* const source = static_cast<const std::byte*>(device);
  if (!context_.on_gpu()) return consume(0, {source, bytes});
  open_stream();
  const auto request_chunk = [&](std::size_t i) {
    if (i * get_chunk_bytes() >= bytes) return;
    const std::span chunk = get_chunk(i, bytes);
    enqueue_chunk(i, chunk.data(), source + i * get_chunk_bytes(), chunk.size());
  };
  request_chunk(0);
  for (std::size_t i = 0; i * get_chunk_bytes() < bytes; ++i) {
    request_chunk(i + 1);
    wait_for_chunk(i);
    consume(i * get_chunk_bytes(), get_chunk(i, bytes));
  }
}

std::span<const std::byte> TransferChannel::download(const void* device, std::size_t bytes) {
  if (!context_.on_gpu()) return {static_cast<const std::byte*>(device), bytes};
  open_stream();
  enqueue_chunk(0, buffer_.data(), device, bytes);
  wait_for_chunk(0);
  return std::span(buffer_).first(bytes);
}

bool TransferJob::is_finished() const {
  return std::ranges::all_of(tasks_, [](const std::shared_future<void>& task) {
    return task.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

void TransferJob::join() const {
  for (const std::shared_future<void>& task : tasks_) task.wait();
}

void TransferJob::wait() const {
  join();
  for (const std::shared_future<void>& task : tasks_) task.get();
}

TransferPool::~TransferPool() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  queue_changed_.notify_all();
}

TransferJob TransferPool::submit(Task task) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() >= idle_count_ && std::ssize(threads_) < options_.thread_count)
    threads_.emplace_back(&TransferPool::run_worker, this, static_cast<int>(threads_.size()));
  queue_.push_back({std::move(task), {}});
  queue_changed_.notify_one();
  return TransferJob(queue_.back().promise.get_future());
}

TransferJob TransferPool::submit_ranges(
    std::size_t bytes, const std::function<void(TransferChannel&, std::size_t, std::size_t)>& transfer) {
  // A range has whole huge pages. A large one has enough chunks for their transfers to overlap, and small ones let
  // several threads share a small image.
  const std::size_t range_bytes = std::clamp<std::size_t>(bytes / (8 * huge_page_bytes), 1, 4) * huge_page_bytes;
  TransferJob job;
  for (std::size_t offset = 0; offset < bytes; offset += range_bytes) {
    job.add(submit([transfer, offset, size = std::min(range_bytes, bytes - offset)](TransferChannel& channel) {
      transfer(channel, offset, size);
    }));
  }
  return job;
}

void TransferPool::cancel_pending_tasks() {
  const std::scoped_lock lock(mutex_);
  queue_.clear();
}

void TransferPool::run_worker(int index) {
  constexpr int niceness_increment = 5;
  // On Linux this applies to the calling thread only.
  if (options_.has_low_priority) setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + niceness_increment);
  TransferChannel channel(context_, index, options_.buffer_bytes);
  bool has_selected_gpu = false;
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_count_;
    queue_changed_.wait(lock, [&] { return is_stopping_ || !queue_.empty(); });
    --idle_count_;
    if (queue_.empty()) return;
    QueuedTask next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    try {
      // This selects the context's GPU in this thread.
      if (!std::exchange(has_selected_gpu, true)) std::ignore = context_.backend().get_stream();
      std::exchange(next.task, nullptr)(channel);
      next.promise.set_value();
    } catch (...) {
      next.promise.set_exception(std::current_exception());
    }
    lock.lock();
  }
}

}  // namespace rayknit
