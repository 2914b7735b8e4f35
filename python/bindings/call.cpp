#include "call.h"

#include <fmt/format.h>
#include <nanobind/stl/string.h>

#include <map>
#include <string>

#include "rayknit/core/error.h"

namespace rayknit::python {
namespace {

using AnyArray = nb::ndarray<nb::ro>;

std::string get_dtype_name(nb::dlpack::dtype type) {
  constexpr std::array kinds = {"int", "uint", "float", "opaque", "bfloat", "complex", "bool"};
  return fmt::format("{}{}", type.code < kinds.size() ? kinds.at(type.code) : "number", type.bits);
}

std::string get_device_name(int gpu_index) {
  return gpu_index == cpu_device_index ? "the CPU" : fmt::format("cuda:{}", gpu_index);
}

/// Returns null if `array` is not of a supported type. The cache keeps its types and methods alive until the process
/// exits.
const ArrayLibrary* find_library(nb::handle array) {
  static std::map<PyObject*, std::optional<ArrayLibrary>> cache;
  auto entry = cache.find(array.type().ptr());
  if (entry == cache.end()) {
    const nb::object adapter = nb::module_::import_("rayknit._arrays").attr("make_adapter")(array.type());
    const auto get_method = [&](const char* name) { return nb::getattr(adapter, name, nb::none()).release(); };
    std::optional<ArrayLibrary> library;
    if (!adapter.is_none()) {
      library = {.to_dlpack = get_method("to_dlpack"),
                 .allocate = get_method("allocate"),
                 .allocate_like = get_method("allocate_like"),
                 .to_float32 = get_method("to_float32"),
                 .to_numpy = get_method("to_numpy"),
                 .move_to_device_of = get_method("move_to_device_of"),
                 .get_stream = get_method("get_stream"),
                 .has_read_only_arrays = nb::cast<bool>(adapter.attr("has_read_only_arrays")),
                 .describe = find_describe_function(array.type())};
    }
    entry = cache.emplace(array.type().inc_ref().ptr(), library).first;
  }
  return entry->second ? &*entry->second : nullptr;
}

AnyArray import_array(nb::handle array, const char* name) {
  const ArrayLibrary& library = get_array_library(array, name);
  AnyArray imported;
  try {
    if (library.describe != nullptr) {
      nb::dlpack::dltensor tensor;
      if (library.describe(array.ptr(), &tensor) != 0) throw nb::python_error();
      return {static_cast<const char*>(tensor.data) + tensor.byte_offset,
              static_cast<std::size_t>(tensor.ndim),
              reinterpret_cast<const std::size_t*>(tensor.shape),
              array,
              tensor.strides,
              tensor.dtype,
              tensor.device.device_type,
              tensor.device.device_id};
    }
    if (nb::try_cast(library.to_dlpack(array), imported, false)) return imported;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  }
  throw InputError(fmt::format("{} cannot be shared through DLPack: pass a dense array of native numbers", name));
}

int get_gpu_index(const AnyArray& array, const char* name) {
  const int type = array.device_type();
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return cpu_device_index;
  if (type != nb::device::cuda::value) {
    throw InputError(
        fmt::format("{} has the DLPack device type {}, and must be on the CPU or a CUDA device", name, type));
  }
  return array.device_id();
}

/// Merges the first `count` axes of `array` into one, and stores its `extent` and `stride`.
void merge_axes(const AnyArray& array, std::size_t count, const char* name, std::int64_t& extent,
                std::int64_t& stride) {
  extent = 1;
  stride = 0;
  for (std::size_t axis = count; axis-- > 0; extent *= array.shape_ptr()[axis]) {
    if (extent == 1) stride = array.stride(axis);
    if (array.size() > 0 && array.shape(axis) > 1 && array.stride(axis) != extent * stride) {
      throw InputError(fmt::format("the leading axes of {} cannot be viewed as one: pass a contiguous array", name));
    }
  }
}

}  // namespace

const ArrayLibrary& get_array_library(nb::handle array, const char* name) {
  const ArrayLibrary* library = find_library(array);
  if (library == nullptr) {
    throw InputError(
        fmt::format("{} is a {}, and must be a NumPy array or a PyTorch tensor", name, nb::inst_name(array).c_str()));
  }
  return *library;
}

nb::object to_numpy(nb::handle array, const char* name, const char* type, int rank) {
  const ArrayLibrary* library = find_library(array);
  const nb::module_ numpy = nb::module_::import_("numpy");
  const nb::object host = numpy.attr("asarray")(library == nullptr ? nb::borrow(array) : library->to_numpy(array));
  if (nb::cast<int>(host.attr("size")) > 0 &&
      !nb::cast<bool>(numpy.attr("can_cast")(host.attr("dtype"), type, "same_kind"))) {
    throw InputError(
        fmt::format("{} is {}, and must be {}", name, nb::cast<std::string>(host.attr("dtype").attr("name")), type));
  }
  if (const int axis_count = nb::cast<int>(host.attr("ndim")); axis_count != rank) {
    throw InputError(fmt::format("{} has {} axes, and must have {}", name, axis_count, rank));
  }
  return numpy.attr("ascontiguousarray")(host, type);
}

ArrayCall::ArrayCall(nb::handle first_array, const char* name)
    : first_array_(first_array), first_name_(name), library_(get_array_library(first_array, name)) {
  arrays_.reserve(16);
  gpu_index_ = get_gpu_index(arrays_.emplace_back(import_array(first_array, name)), name);
}

void* ArrayCall::read_layout(nb::handle object, const char* name, nb::dlpack::dtype type, Access access,
                             LeadingAxes leading_axes, std::span<std::int64_t> shape, std::span<std::int64_t> strides) {
  const AnyArray& array = object.is(first_array_) ? arrays_.front() : arrays_.emplace_back(import_array(object, name));
  if (const int gpu_index = get_gpu_index(array, name); gpu_index != gpu_index_) {
    throw InputError(fmt::format("{} is on {}, and {} is on {}: move them to one device", name,
                                 get_device_name(gpu_index), first_name_, get_device_name(gpu_index_)));
  }
  if (array.dtype() != type) {
    throw InputError(
        fmt::format("{} is {}, and must be {}", name, get_dtype_name(array.dtype()), get_dtype_name(type)));
  }
  if (leading_axes == LeadingAxes::exact && array.ndim() != shape.size()) {
    throw InputError(fmt::format("{} has {} axes, and must have {}", name, array.ndim(), shape.size()));
  }
  if (reinterpret_cast<std::uintptr_t>(array.data()) % array.itemsize() != 0) {
    throw InputError(fmt::format("{} is not aligned in memory: pass a copy", name));
  }
  if (nb::ndarray<> writable; access == Access::read_write && get_array_library(object, name).has_read_only_arrays &&
                              !nb::try_cast(object, writable, false)) {
    throw InputError(fmt::format("{} is changed in place, and is read-only", name));
  }
  const std::ptrdiff_t extra_axis_count = static_cast<std::ptrdiff_t>(array.ndim()) - std::ssize(shape);
  for (std::ptrdiff_t axis = 0; axis < std::ssize(shape); ++axis) {
    shape[axis] = axis + extra_axis_count < 0 ? 1 : array.shape_ptr()[axis + extra_axis_count];
    strides[axis] = axis + extra_axis_count < 0 ? 0 : array.stride(axis + extra_axis_count);
  }
  if (extra_axis_count > 0) merge_axes(array, extra_axis_count + 1, name, shape[0], strides[0]);
  // An empty array may have a null pointer, which in a View would mean an absent array.
  static std::int64_t placeholder = 0;
  return array.data() != nullptr ? const_cast<void*>(array.data()) : &placeholder;
}

bool ArrayCall::is_double_precision() const {
  const nb::dlpack::dtype type = arrays_.front().dtype();
  if (type != nb::dtype<float>() && type != nb::dtype<double>()) {
    throw InputError(fmt::format("{} is {}, and must be float32 or float64", first_name_, get_dtype_name(type)));
  }
  return type == nb::dtype<double>();
}

nb::object ArrayCall::allocate(std::span<const std::int64_t> shape, nb::dlpack::dtype type) const {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return library_.allocate(first_array_, extents, get_dtype_name(type).c_str());
}

void* ArrayCall::get_stream() const {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(library_.get_stream(gpu_index_)));
}

}  // namespace rayknit::python
