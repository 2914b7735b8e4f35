#pragma once

// DLPack's exchange table (version 1.3), through which a library describes an array without a call into Python.

#include <nanobind/ndarray.h>

#include <cstdint>

namespace rayknit::python {

/// Returns zero on success, and otherwise sets a Python exception. The array keeps ownership of the shape and the
/// strides.
using DescribeArray = int (*)(void* array, nanobind::dlpack::dltensor* description);

/// Returns null for a type without an exchange table, such as NumPy arrays and the tensors of older PyTorch versions.
inline DescribeArray find_describe_function(nanobind::handle type) {
  struct Table {
    std::uint32_t major_version, minor_version;
    const void* previous_table;
    const void* unused_functions[3];
    DescribeArray describe;
  };
  constexpr const char* name = "dlpack_exchange_api";
  const nanobind::object capsule = nanobind::getattr(type, "__dlpack_c_exchange_api__", nanobind::none());
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return table->major_version == 1 ? table->describe : nullptr;
}

}  // namespace rayknit::python
