# rayknit_kernels(TARGET FILE...) compiles each file once for every instruction set and for CUDA, into TARGET.
# compute/cpu/backend.cpp tests the processor for the same features.

set(kernel_flags_scalar -DRAYKNIT_LANES=1)
set(kernel_flags_sse4 -DRAYKNIT_LANES=4 -msse4.2)
set(kernel_flags_avx2 -DRAYKNIT_LANES=8 -mavx2 -mfma -mf16c)
set(kernel_flags_avx512 -DRAYKNIT_LANES=16 -mfma -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(kernel_flags_neon -DRAYKNIT_LANES=4)
set(kernel_flags_cuda -DRAYKNIT_LANES=1 --use_fast_math)

set(RAYKNIT_CPU_TARGETS scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND RAYKNIT_CPU_TARGETS sse4 avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND RAYKNIT_CPU_TARGETS neon)
endif()

function(rayknit_kernel_objects owner set)
  add_library(${owner}_${set} OBJECT ${ARGN})
  target_include_directories(${owner}_${set} PRIVATE "$<TARGET_PROPERTY:${owner},INCLUDE_DIRECTORIES>")
  target_compile_options(${owner}_${set} PRIVATE -DRAYKNIT_TARGET=${set} ${kernel_flags_${set}})
  target_sources(${owner} PRIVATE $<TARGET_OBJECTS:${owner}_${set}>)
endfunction()

function(rayknit_kernels owner)
  foreach(set IN LISTS RAYKNIT_CPU_TARGETS)
    rayknit_kernel_objects(${owner} ${set} ${ARGN})
    target_compile_options(${owner}_${set} PRIVATE -ffp-contract=fast -fno-math-errno -fno-trapping-math)
    # Without these, the address of the sampling loop changes stereo's time by 30% on Zen 5.
    target_compile_options(${owner}_${set} PRIVATE -falign-functions=64 -falign-loops=64)
    # Structs of packs are larger than what GCC keeps out of memory by default.
    target_compile_options(${owner}_${set} PRIVATE
      $<$<CXX_COMPILER_ID:GNU>:--param=sra-max-scalarization-size-Ospeed=8192;--param=dse-max-object-size=8192>)
    target_precompile_headers(${owner}_${set} PRIVATE <rayknit/compute/kernel.h>)
  endforeach()
  # Where there are vectors, the scalar kernels serve only to check them.
  if(NOT RAYKNIT_CPU_TARGETS STREQUAL scalar)
    target_compile_options(${owner}_scalar PRIVATE -O1)
  endif()
  if(RAYKNIT_HAS_CUDA)
    # A file has one language in CMake, so nvcc gets a .cu file that includes it.
    set(wrappers)
    foreach(file IN LISTS ARGN)
      set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/cuda/${file}.cu")
      file(CONFIGURE OUTPUT "${wrapper}" CONTENT "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${file}\"\n")
      list(APPEND wrappers "${wrapper}")
    endforeach()
    rayknit_kernel_objects(${owner} cuda ${wrappers})
  endif()
endfunction()
