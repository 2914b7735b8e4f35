#pragma once

// Atomic operations for kernels. The memory order is relaxed unless stated otherwise.

#include <cstdint>
#include <type_traits>

#include "rayknit/compute/scalar.h"

#ifndef __CUDACC__
#include <sched.h>
#endif

namespace rayknit {

#ifdef __CUDACC__

DEVICE int atomic_add(int* address, int value) { return atomicAdd(address, value); }
DEVICE int atomic_exchange(int* address, int value) { return atomicExch(address, value); }
DEVICE unsigned atomic_or(unsigned* address, unsigned value) { return atomicOr(address, value); }
DEVICE void atomic_max(int* address, int value) { atomicMax(address, value); }
DEVICE void atomic_max(std::uint64_t* address, std::uint64_t value) {
  atomicMax(reinterpret_cast<unsigned long long*>(address), value);
}
DEVICE int compare_and_swap(int* address, int expected, int value) { return atomicCAS(address, expected, value); }
DEVICE std::uint64_t compare_and_swap(std::uint64_t* address, std::uint64_t expected, std::uint64_t value) {
  return atomicCAS(reinterpret_cast<unsigned long long*>(address), expected, value);
}
template <class T>
DEVICE T atomic_load(const T* address) {
  return *static_cast<const volatile T*>(address);
}
template <class T>
DEVICE T load_relaxed(const T* address) {
  return *address;
}
DEVICE void atomic_store(int* address, int value) { *static_cast<volatile int*>(address) = value; }
DEVICE void memory_fence() { __threadfence(); }
DEVICE void system_memory_fence() { __threadfence_system(); }
DEVICE void back_off(int /*spins*/) {}

#else

/// These return the previous value at `address`.
DEVICE int atomic_add(int* address, int value) { return __atomic_fetch_add(address, value, __ATOMIC_RELAXED); }
DEVICE int atomic_exchange(int* address, int value) { return __atomic_exchange_n(address, value, __ATOMIC_RELAXED); }
DEVICE unsigned atomic_or(unsigned* address, unsigned value) {
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

template <class T>
DEVICE T compare_and_swap(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return expected;
}

template <class T>
DEVICE T atomic_load(const T* address) {
  return __atomic_load_n(address, __ATOMIC_ACQUIRE);
}

/// May return a stale value from a cache.
template <class T>
DEVICE T load_relaxed(const T* address) {
  return __atomic_load_n(address, __ATOMIC_RELAXED);
}
DEVICE void atomic_store(int* address, int value) { __atomic_store_n(address, value, __ATOMIC_RELEASE); }

template <class T>
DEVICE void atomic_max(T* address, T value) {
  T previous = __atomic_load_n(address, __ATOMIC_RELAXED);
  while (previous < value &&
         !__atomic_compare_exchange_n(address, &previous, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

/// Orders a thread's other memory accesses around an atomic load, store or swap. On the CPU, those operations have
/// acquire and release semantics themselves.
DEVICE void memory_fence() {}
DEVICE void system_memory_fence() {}

/// Yields the core after many iterations of a spin loop, since the awaited thread may need it.
DEVICE void back_off(int spin_count) {
  if (spin_count > 500'000) sched_yield();
}

#endif

/// Blocks until another thread calls publish_flag(flag), and makes that thread's previous stores visible.
DEVICE void wait_for_flag(const int* flag) {
  for (int spin_count = 0; atomic_load(flag) == 0; spin_count = min(spin_count + 1, 1 << 20)) back_off(spin_count);
  memory_fence();
}

/// Returns true for the last of `count` callers, to which the previous stores of all callers are then visible. Resets
/// `counter` to zero.
DEVICE bool is_last_to_arrive(int* counter, int count) {
  memory_fence();
#ifdef __CUDACC__
  const int previous = static_cast<int>(atomicInc(reinterpret_cast<unsigned*>(counter), count - 1));
#else
  const int previous = __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL);
  if (previous == count - 1) atomic_store(counter, 0);
#endif
  memory_fence();
  return previous == count - 1;
}

DEVICE void publish_flag(int* flag) {
  memory_fence();
  atomic_store(flag, 1);
}

/// Sets `flag` for Backend::wait_for_flag(), ordered after this thread's stores to the result buffer.
DEVICE void publish_flag_to_host(int* flag) {
  system_memory_fence();
  atomic_store(flag, 1);
}

}  // namespace rayknit
