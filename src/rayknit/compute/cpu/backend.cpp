#include "rayknit/compute/backend.h"

#include <fmt/format.h>
#include <tbb/parallel_sort.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "rayknit/core/array.h"
#include "rayknit/core/host_memory.h"
#include "rayknit/core/threads.h"

namespace rayknit {
namespace {

/// The number of values in a task, large enough to amortize its scheduling cost.
constexpr std::size_t task_size = std::size_t{1} << 17;

class CpuTexture final : public Texture {
 public:
  CpuTexture(Grid extent, const Threads& threads)
      : width_(extent.width),
        layer_size_(extent.width * extent.height),
        columns_(static_cast<std::size_t>(layer_size_) * extent.layer_count),
        threads_(threads) {}

  void load(const std::uint16_t* images, int layer_count) override {
    const std::size_t texel_count = static_cast<std::size_t>(layer_size_) * layer_count - width_;
    threads_.for_each_chunk(texel_count, task_size, [&](std::size_t begin, std::size_t end) {
      const std::uint16_t* below = images + width_;
      for (std::size_t i = begin; i < end; ++i) columns_[i] = images[i] / 2u | below[i] / 2u << 16;
    });
  }

  [[nodiscard]] Sampler get_sampler() const override {
    return {.columns = columns_.data(), .width = width_, .layer_size = layer_size_};
  }

 private:
  int width_;
  int layer_size_;
  Array<std::uint32_t> columns_;
  const Threads& threads_;
};

/// The counters of a counting sort for one chunk of the keys. They cover only the chunk's range of keys, which is short
/// if the keys are roughly ascending, as the corners of a mesh are.
struct KeyCounters {
  int first_key = 0, end_key = 0;
  std::vector<int> values = {};
};

/// Replaces each counter by the first position of its keys in the sorted order, and stores each key's in `starts`.
void convert_counts_to_positions(const Threads& threads, std::span<KeyCounters> chunks, int key_count,
                                 std::int32_t* starts) {
  constexpr std::size_t range_size = 1 << 13;
  const auto for_each_counter = [&](std::size_t begin, std::size_t end, auto body) {
    for (KeyCounters& chunk : chunks) {
      const std::size_t chunk_end = std::min<std::size_t>(end, chunk.end_key);
      for (std::size_t key = std::max<std::size_t>(begin, chunk.first_key); key < chunk_end; ++key)
        body(key, chunk.values[key - chunk.first_key]);
    }
  };
  std::vector<int> range_starts(key_count / range_size + 2);
  threads.for_each_chunk(key_count, range_size, [&](std::size_t begin, std::size_t end) {
    std::fill(starts + begin, starts + end, 0);
    for_each_counter(begin, end, [&](std::size_t key, int& counter) {
      const int key_total = starts[key] + counter;
      counter = std::exchange(starts[key], key_total);
    });
    range_starts[begin / range_size + 1] = std::reduce(starts + begin, starts + end);
  });
  std::partial_sum(range_starts.begin(), range_starts.end(), range_starts.begin());
  threads.for_each_chunk(key_count, range_size, [&](std::size_t begin, std::size_t end) {
    int total = range_starts[begin / range_size];
    for (std::size_t key = begin; key < end; ++key) total += std::exchange(starts[key], total);
    for_each_counter(begin, end, [&](std::size_t key, int& counter) { counter += starts[key]; });
  });
  starts[key_count] = range_starts.back();
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Target target, const Threads& threads) : target_(target), threads_(threads) {}

  [[nodiscard]] Target get_target() const override { return target_; }
  [[nodiscard]] std::string get_description() const override {
    return fmt::format("CPU, {} thread{}", threads_.count(), threads_.count() == 1 ? "" : "s");
  }
  [[nodiscard]] std::uint64_t get_device_id() const override { return 0; }
  [[nodiscard]] std::size_t get_free_bytes() const override { return get_available_host_memory(); }
  [[nodiscard]] std::size_t get_peak_gpu_bytes() const override { return 0; }
  [[nodiscard]] void* get_stream() const override { return nullptr; }
  void enter_stream(void* /*stream*/) override {}
  void leave_stream(bool /*has_used_scratch*/) noexcept override {}
  [[nodiscard]] std::size_t get_shared_memory_bytes() const override { return 0; }

  void* acquire_result_buffer(std::size_t bytes) override {
    result_buffer_.assign(bytes, std::byte{});
    return result_buffer_.data();
  }
  void* allocate(std::size_t bytes) override { return allocate_host(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { release_host(memory, bytes); }
  void clear(void* memory, std::size_t bytes) override {
    threads_.for_each_chunk(bytes, 8 * task_size, [&](std::size_t begin, std::size_t end) {
      std::memset(static_cast<char*>(memory) + begin, 0, end - begin);
    });
  }
  void copy(void* destination, const void* source, std::size_t bytes) override {
    threads_.copy(destination, source, bytes);
  }
  void upload(void* device, const void* host, std::size_t bytes) override { threads_.copy(device, host, bytes); }
  void download(void* host, const void* device, std::size_t bytes) override { threads_.copy(host, device, bytes); }
  void upload_from(void* device, std::size_t count, std::size_t item_bytes,
                   const std::function<void(std::size_t, std::size_t, void*)>& fill) override {
    threads_.for_each_chunk(count, fill_chunk_size, [&](std::size_t begin, std::size_t end) {
      fill(begin, end, static_cast<char*>(device) + begin * item_bytes);
    });
  }
  std::shared_ptr<void> pin(void* /*host*/, std::size_t /*bytes*/) override { return nullptr; }
  void wait() override {}
  void wait_for_flag(const int* /*flag*/) override {}

  void sum_rows(const double* table, std::size_t row_count, std::span<double> totals) override {
    std::ranges::fill(totals, 0.);
    for (std::size_t row = 0; row < row_count; ++row) {
      for (double& total : totals) total += *table++;
    }
  }

  int find_nonzero(const std::int32_t* values, int count, std::int32_t* indices) override {
    std::vector<int> starts(count / task_size + 2);
    threads_.for_each_chunk(count, task_size, [&](std::size_t begin, std::size_t end) {
      starts[begin / task_size + 1] = static_cast<int>(std::count_if(values + begin, values + end, std::identity()));
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    threads_.for_each_chunk(count, task_size, [&](std::size_t begin, std::size_t end) {
      std::int32_t* next = indices + starts[begin / task_size];
      for (std::size_t i = begin; i < end; ++i) {
        if (values[i] != 0) *next++ = static_cast<std::int32_t>(i);
      }
    });
    return starts.back();
  }

  /// Implements a counting sort with one row of counters for each thread.
  void order_by_key(const std::int32_t* keys, int stride, int count, int key_count, std::int32_t* order,
                    std::int32_t* starts) override {
    std::size_t chunk_size = std::max<std::size_t>(count / threads_.count() + 1, fill_chunk_size);
    std::vector<KeyCounters> chunks(count / chunk_size + 1);
    threads_.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
      int first_key = key_count, last_key = 0;
      for (std::size_t i = begin; i < end; ++i) {
        first_key = std::min(first_key, keys[stride * i]);
        last_key = std::max(last_key, keys[stride * i]);
      }
      chunks[begin / chunk_size] = {first_key, last_key + 1};
    });
    std::size_t counter_count = 0;
    for (const KeyCounters& chunk : chunks) counter_count += chunk.end_key - chunk.first_key;
    // Scattered keys get fewer chunks, so that the counters do not outnumber them by much.
    if (counter_count > std::size_t{2} * count + key_count) {
      chunk_size = std::max(chunk_size, fill_chunk_size + key_count);
      chunks.assign((count + chunk_size - 1) / chunk_size, {0, key_count});
    }
    threads_.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
      KeyCounters& chunk = chunks[begin / chunk_size];
      const int first_key = chunk.first_key;
      chunk.values.resize(chunk.end_key - first_key);
      for (std::size_t i = begin; i < end; ++i) ++chunk.values[keys[stride * i] - first_key];
    });
    convert_counts_to_positions(threads_, chunks, key_count, starts);
    threads_.for_each_chunk(count, chunk_size, [&](std::size_t begin, std::size_t end) {
      KeyCounters& chunk = chunks[begin / chunk_size];
      const int first_key = chunk.first_key;
      for (std::size_t i = begin; i < end; ++i)
        order[chunk.values[keys[stride * i] - first_key]++] = static_cast<std::int32_t>(i);
    });
  }

  void sort(KeyPair* pairs, int count) override {
    threads_.execute([&] { tbb::parallel_sort(pairs, pairs + count); });
  }

  std::unique_ptr<Texture> make_texture(Grid extent) override { return std::make_unique<CpuTexture>(extent, threads_); }

 private:
  Target target_;
  const Threads& threads_;
  std::vector<std::byte> result_buffer_;
};

}  // namespace

std::vector<Target> get_cpu_targets() {
  std::vector<Target> targets;
#if defined(__x86_64__)
  // These features must match the compiler flags in cmake/kernels.cmake.
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    targets.push_back(Target::avx512);
  }
  if (has_avx2) targets.push_back(Target::avx2);
  if (__builtin_cpu_supports("sse4.2")) targets.push_back(Target::sse4);
#elif defined(__aarch64__)
  targets.push_back(Target::neon);
#endif
  targets.push_back(Target::scalar);
  return targets;
}

std::unique_ptr<Backend> make_cpu_backend(Target target, const Threads& threads) {
  return std::make_unique<CpuBackend>(target, threads);
}

}  // namespace rayknit
