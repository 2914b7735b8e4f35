# Finds CUDA, which is optional, and sets RAYKNIT_HAS_CUDA.

set(RAYKNIT_HAS_CUDA OFF)
set(has_requested_architectures OFF)
if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  set(has_requested_architectures ON)
endif()

set(native_architectures)
# A Jetson may lack nvidia-smi, so it gets the default architectures.
if(RAYKNIT_CUDA AND RAYKNIT_NATIVE_GPU AND NOT has_requested_architectures AND NOT EXISTS /etc/nv_tegra_release)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
    OUTPUT_VARIABLE capabilities RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    message(STATUS "Building without CUDA, since nvidia-smi finds no GPU")
    return()
  endif()
  string(REPLACE . "" capabilities "${capabilities}")
  string(REGEX MATCHALL "[0-9]+" native_architectures "${capabilities}")
  list(REMOVE_DUPLICATES native_architectures)
endif()

if(RAYKNIT_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT RAYKNIT_CUDA OR NOT CUDAToolkit_FOUND)
  if(native_architectures)
    message(WARNING "This machine has an NVIDIA GPU but no CUDA toolkit of version 12 or later. Building for the CPU.")
  endif()
  message(STATUS "Building without CUDA")
  return()
endif()

# A GPU that is newer than the toolkit runs the PTX of the default architectures.
execute_process(COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" --list-gpu-code OUTPUT_VARIABLE supported_architectures)
string(REGEX MATCHALL "[0-9]+" supported_architectures "${supported_architectures}")
set(unsupported_architectures ${native_architectures})
list(REMOVE_ITEM unsupported_architectures ${supported_architectures})

if(native_architectures AND NOT unsupported_architectures)
  list(TRANSFORM native_architectures APPEND -real OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
elseif(NOT has_requested_architectures)
  # Machine code for each family of cards, since a driver takes seconds to compile PTX, and PTX for those to come.
  if(CUDAToolkit_VERSION VERSION_LESS 12.8)
    set(CMAKE_CUDA_ARCHITECTURES 70-real 80-real 90)
  elseif(CUDAToolkit_VERSION VERSION_LESS 13)
    set(CMAKE_CUDA_ARCHITECTURES 70-real 80-real 90 120-real)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 120-real)
  endif()
  # Tegra runs only machine code for its exact architecture, so Jetson Orin cannot use that of 8.0.
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(APPEND CMAKE_CUDA_ARCHITECTURES 87-real)
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
# nvcc accepts only a GCC that is older than itself, so it gets the oldest one that is installed.
if(NOT DEFINED ENV{CUDAHOSTCXX})
  find_program(CMAKE_CUDA_HOST_COMPILER NAMES g++-12 g++-13 g++-14 g++-15 "${CMAKE_CXX_COMPILER}")
endif()
enable_language(CUDA)
set(RAYKNIT_HAS_CUDA ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

# The newest that nvcc has. So kernels, and the headers that they include, keep to it.
set(CMAKE_CUDA_STANDARD 20)
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
