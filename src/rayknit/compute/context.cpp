#include "rayknit/compute/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <future>
#include <utility>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/scratch.h"
#include "rayknit/core/host_memory.h"

namespace rayknit {
namespace {

/// The names of the values of Target, in order.
constexpr std::array target_names = {"scalar", "sse4", "avx2", "avx512", "neon", "cuda"};

constexpr std::string_view cpu_prefix = "cpu:";
constexpr std::string_view cuda_prefix = "cuda:";

/// Returns the instruction set that a device name "cpu:SET" selects. Throws DeviceError if it is not supported.
Target find_cpu_target(std::string_view name) {
  for (const Target target : get_cpu_targets()) {
    if (name.substr(cpu_prefix.size()) == get_target_name(target)) return target;
  }
  throw DeviceError(fmt::format("this processor does not support the device {}: set `device` to cpu", name));
}

std::size_t compute_host_budget(const ContextOptions& options, const Threads& threads) {
  if (options.memory > 0) return options.memory;
  // The default budgets leave a margin for the operating system, the driver and other programs.
  // The ranks on a host share its memory, but each has its own address space.
  return std::min(get_available_host_memory() / 10 * 8 / options.cluster->get_host_rank_info().size,
                  get_available_address_space(threads.count()) / 10 * 8);
}

bool can_open_in_background(const ContextOptions& options, const Threads& threads) {
  const bool may_use_gpu = options.device.starts_with("cuda") || (options.device == "auto" && !options.is_brief);
  // Opening makes a collective call, which needs the main thread. Under `ulimit -v`, the host's budget depends on the
  // address space that the driver leaves.
  return options.opens_device_in_background && may_use_gpu && options.cluster->size() == 1 &&
         get_available_address_space(threads.count()) > SIZE_MAX / 4;
}

}  // namespace

const char* get_target_name(Target target) { return target_names.at(std::to_underlying(target)); }

bool is_device_name(const std::string& name) {
  if (name.starts_with(cuda_prefix)) {
    constexpr std::size_t max_digit_count = 4;
    const std::string index = name.substr(cuda_prefix.size());
    return !index.empty() && index.size() <= max_digit_count && index.find_first_not_of("0123456789") == index.npos;
  }
  if (name.starts_with(cpu_prefix)) {
    const std::string instruction_set = name.substr(cpu_prefix.size());
    return instruction_set != get_target_name(Target::cuda) && std::ranges::contains(target_names, instruction_set);
  }
  return name == "auto" || name == "cpu" || name == "cuda";
}

#ifndef RAYKNIT_HAS_CUDA
CurrentGpuGuard::CurrentGpuGuard() = default;
CurrentGpuGuard::~CurrentGpuGuard() = default;

int get_gpu_count() { return 0; }

std::unique_ptr<Backend> make_cuda_backend(int /*gpu_index*/, const Threads& /*threads*/) {
  throw DeviceError("this build was made without the CUDA toolkit");
}
#endif

struct Context::Device {
  void open(const ContextOptions& options, const Threads& threads);
  void open_backend(const ContextOptions& options, const Threads& threads);
  void set_memory_budget(const ContextOptions& options);
  /// Blocks until the device is open, and throws the error of opening it. Any thread may call it.
  const Device& wait_until_open() const {
    if (opening.valid()) opening.get();
    return *this;
  }

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Arena> arena;
  std::string name;
  std::string reason = "as requested";
  bool is_gpu = false;
  std::size_t memory = 0;
  std::size_t host_memory = 0;
  std::size_t initial_resident_bytes = get_resident_host_memory();
  /// Valid if another thread calls open(). Declared last, since its destructor joins that thread.
  std::shared_future<void> opening;
};

void Context::Device::open(const ContextOptions& options, const Threads& threads) {
  open_backend(options, threads);
  arena = std::make_unique<Arena>(*backend);
  if (host_memory == 0) host_memory = compute_host_budget(options, threads);
  set_memory_budget(options);
}

void Context::Device::open_backend(const ContextOptions& options, const Threads& threads) {
  const std::string& request = options.device;
  const auto open_cpu = [&](Target target) {
    backend = make_cpu_backend(target, threads);
    name = fmt::format("{}{}", cpu_prefix, get_target_name(target));
  };
  const Target fastest_target = get_cpu_targets().front();
  if (request == "cpu") {
    open_cpu(fastest_target);
  } else if (request.starts_with(cpu_prefix)) {
    open_cpu(find_cpu_target(request));
  } else if (request == "auto" && options.is_brief) {
    open_cpu(fastest_target);
    reason = "starting a GPU would take longer than it saves";
  } else {
    const Communicator::RankInfo host = options.cluster->get_host_rank_info();
    const int gpu_index = request.starts_with(cuda_prefix) ? std::stoi(request.substr(cuda_prefix.size()))
                                                           : host.rank % std::max(get_gpu_count(), 1);
    try {
      backend = make_cuda_backend(gpu_index, threads);
      name = fmt::format("{}{}", cuda_prefix, gpu_index);
      is_gpu = true;
      if (request == "auto") reason = host.size > 1 ? "this rank's GPU" : "the first usable GPU";
    } catch (const DeviceError& error) {
      if (request != "auto")
        throw DeviceError(fmt::format("cannot use {}: {}. Set `device` to cpu", request, error.what()));
      open_cpu(fastest_target);
      reason = fmt::format("no usable GPU: {}", error.what());
    }
  }
}

void Context::Device::set_memory_budget(const ContextOptions& options) {
  // A launcher may show each rank only its own GPU, so the count of visible GPUs does not tell which ranks share one.
  // The call is collective, so ranks on the CPU make it too.
  const int ranks_per_gpu = options.cluster->count_device_sharing_ranks(backend->get_device_id());
  if (is_gpu) {
    const std::size_t usable_bytes = backend->get_free_bytes() / 10 * 9 / ranks_per_gpu;
    memory = options.memory > 0 ? std::min(options.memory, usable_bytes) : usable_bytes;
  } else {
    memory = host_memory;
  }
}

Context::Context(ContextOptions options) : options_(std::move(options)), device_(std::make_unique<Device>()) {
  if (options_.threads < 0 || options_.threads > max_threads) {
    throw InputError(fmt::format("`threads` is {}, and must be 0 to {}", options_.threads, max_threads));
  }
  if (!is_device_name(options_.device)) {
    throw InputError(fmt::format("unknown device '{}': use auto, cpu, cuda or cuda:N", options_.device));
  }
  if (const int rank_count = get_communicator().get_core_sharing_rank_count();
      options_.threads == 0 && rank_count > 1) {
    options_.threads = std::max(Threads(0).count() / rank_count, 1);
  }
  threads_ = std::make_unique<Threads>(options_.threads);
  if (!can_open_in_background(options_, *threads_)) {
    device_->open(options_, *threads_);
    return;
  }
  device_->host_memory = compute_host_budget(options_, *threads_);
  // The thread has its own options, since the context may be moved.
  const ContextOptions thread_options{.device = options_.device, .memory = options_.memory};
  device_->opening = std::async(std::launch::async | std::launch::deferred, &Device::open, device_.get(),
                                thread_options, std::cref(*threads_));
}

Context::Context(Context&&) noexcept = default;
Context& Context::operator=(Context&&) noexcept = default;
Context::~Context() = default;

bool Context::is_device_open() const {
  return !device_->opening.valid() || device_->opening.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
}

bool Context::on_gpu() const { return device_->wait_until_open().is_gpu; }
const std::string& Context::device() const { return device_->wait_until_open().name; }
const std::string& Context::reason() const { return device_->wait_until_open().reason; }
std::size_t Context::memory() const { return device_->wait_until_open().memory; }
std::size_t Context::host_memory() const { return device_->host_memory; }
Backend& Context::backend() const { return *device_->wait_until_open().backend; }
Arena& Context::get_arena() const { return *device_->wait_until_open().arena; }

std::size_t Context::get_used_host_memory() const {
  // The driver's memory is part of the resident set, so plans are made only once it is there.
  const std::size_t initial_bytes = device_->wait_until_open().initial_resident_bytes;
  constexpr std::size_t code_bytes = std::size_t{24} << 20;
  return std::max(get_resident_host_memory(), initial_bytes) - initial_bytes + code_bytes;
}

std::size_t Context::get_remaining_host_memory() const {
  return host_memory() - std::min(host_memory(), get_used_host_memory());
}

void Context::report_progress(std::string_view stage, double fraction) const {
  if (options_.progress) options_.progress(stage, fraction);
}

}  // namespace rayknit
