#pragma once

#include <cassert>
#include <memory>
#include <span>

#include "rayknit/compute/backend.h"
#include "rayknit/compute/context.h"
#include "rayknit/core/array.h"

namespace rayknit {

/// Owns an array of trivially copyable elements in device memory, initially zeroed.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Context& context, std::size_t size)
      : data_(static_cast<T*>(context.backend().allocate(size * sizeof(T))), {&context.backend(), size}) {}

  Buffer(const Context& context, const std::vector<T>& values) : Buffer(context, values.size()) { upload(values); }

  /// Returns a device pointer, which host code must not dereference.
  [[nodiscard]] T* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return data_ ? data_.get_deleter().size : 0; }

  void clear() { get_backend().clear(data(), size() * sizeof(T)); }

  void upload(std::span<const T> values, std::size_t offset = 0) {
    assert(offset + values.size() <= size());
    get_backend().upload(data() + offset, values.data(), values.size_bytes());
  }

  /// Uploads the first `count` values, which fill(begin, end, destination) generates on several threads.
  void upload_from(std::size_t count, auto fill) {
    assert(count <= size());
    get_backend().upload_from(data(), count, sizeof(T), [&](std::size_t begin, std::size_t end, void* destination) {
      fill(begin, end, static_cast<T*>(destination));
    });
  }

  void download(std::span<T> values, std::size_t offset = 0) const {
    assert(offset + values.size() <= size());
    get_backend().download(values.data(), data() + offset, values.size_bytes());
  }

  /// Returns a host copy of the first `count` values.
  [[nodiscard]] Array<T> download_first(std::size_t count) const {
    Array<T> values(count);
    download(values);
    return values;
  }

 private:
  struct Deleter {
    Backend* backend;
    std::size_t size;
    void operator()(T* memory) const { backend->release(memory, size * sizeof(T)); }
  };

  [[nodiscard]] Backend& get_backend() const { return *data_.get_deleter().backend; }

  std::unique_ptr<T, Deleter> data_;
};

}  // namespace rayknit
