file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" rayknit/*.cpp)
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX /kernels/)
list(FILTER sources EXCLUDE REGEX /kernels/)

add_library(rayknit STATIC ${sources})
add_library(rayknit::rayknit ALIAS rayknit)
target_include_directories(rayknit PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/.>" $<INSTALL_INTERFACE:include>)
target_sources(rayknit PUBLIC FILE_SET HEADERS FILES ${RAYKNIT_PUBLIC_HEADERS} ${RAYKNIT_INDIRECT_HEADERS})
# The indirect headers are verified through those that include them.
set_source_files_properties(${RAYKNIT_INDIRECT_HEADERS} PROPERTIES SKIP_LINTING ON)
set_target_properties(rayknit PROPERTIES VERIFY_INTERFACE_HEADER_SETS ON)
target_precompile_headers(rayknit PRIVATE ${RAYKNIT_COMMON_HEADERS})
target_compile_features(rayknit INTERFACE cxx_std_23)
target_link_libraries(rayknit PRIVATE fmt::fmt TBB::tbb JPEG::JPEG PNG::PNG TIFF::TIFF ZLIB::ZLIB PkgConfig::libexif
  PkgConfig::libwebp PkgConfig::libdeflate ${CMAKE_DL_LIBS} LibArchive::LibArchive SQLite3::SQLite3 pugixml::pugixml
  "$<BUILD_INTERFACE:FastFloat::fast_float;nlohmann_json::nlohmann_json;Eigen3::Eigen>"
  "$<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>")
# The report's page and its scripts, as string literals.
file(GLOB page_files CONFIGURE_DEPENDS rayknit/pipeline/report/*.html rayknit/pipeline/report/*.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(file IN LISTS page_files)
  cmake_path(GET file FILENAME name)
  file(READ "${file}" text)
  file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"page(@text@)page\"" @ONLY)
endforeach()
rayknit_kernels(rayknit ${kernels})
target_include_directories(rayknit PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_include_directories(rayknit SYSTEM PRIVATE "${HEIF_INCLUDE_DIR}" "${TINYGLTF_INCLUDE_DIR}" "${XXHASH_INCLUDE_DIR}"
  "${PROJ_INCLUDE_DIR}" "${TINYEXR_INCLUDE_DIR}")
# Its headers have general names, so they are searched last.
target_compile_options(rayknit PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${GEOTIFF_INCLUDE_DIR}>")
if(RAYKNIT_HAS_CUDA)
  target_sources(rayknit PRIVATE rayknit/compute/cuda/backend.cu)
  # The other .cu files are schedules and streams that only a GPU has.
  file(GLOB_RECURSE schedules CONFIGURE_DEPENDS rayknit/*.cu)
  list(FILTER schedules EXCLUDE REGEX /compute/cuda/backend)
  target_sources(rayknit_cuda PRIVATE ${schedules})
  target_compile_definitions(rayknit PUBLIC RAYKNIT_HAS_CUDA)
  target_link_libraries(rayknit PRIVATE CUDA::cudart_static)
endif()

file(GLOB_RECURSE commands CONFIGURE_DEPENDS cli/*.cpp)
add_executable(rayknit_cli ${commands} mpi/join.cpp)
set_target_properties(rayknit_cli PROPERTIES OUTPUT_NAME rayknit)
target_link_libraries(rayknit_cli PRIVATE rayknit fmt::fmt CLI11::CLI11 ${CMAKE_DL_LIBS})
rayknit_embed_runtime(rayknit_cli main)
set_target_properties(rayknit PROPERTIES UNITY_BUILD ${RAYKNIT_UNITY} UNITY_BUILD_MODE GROUP)
set_target_properties(rayknit_cli PROPERTIES UNITY_BUILD ${RAYKNIT_UNITY} UNITY_BUILD_BATCH_SIZE 0)
# Each module is compiled as one file.
foreach(file IN LISTS sources)
  string(REGEX REPLACE "rayknit/([^/]+)/.*" \\1 module ${file})
  set_property(SOURCE ${file} PROPERTY UNITY_GROUP ${module})
endforeach()
# Outside the kernels, all that -O3 gains is vectorized loops, for a quarter more compile time.
if(CMAKE_BUILD_TYPE STREQUAL Release AND CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
  target_compile_options(rayknit PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-O2;-fvect-cost-model=dynamic>")
endif()
# CLI11 is slow to compile above -O1. At -O0, the linker would give the library unoptimized copies of std's templates.
target_compile_options(rayknit_cli PRIVATE -O1)

# Only this module links to MPI. The command loads it from ../lib, and only as one of several ranks.
if(MPI_FOUND)
  add_library(rayknit_mpi MODULE mpi/job.cpp)
  target_include_directories(rayknit_mpi PRIVATE .)
  target_link_libraries(rayknit_mpi PRIVATE MPI::MPI_CXX)
  # Open MPI's flags also name its C++ library.
  target_link_options(rayknit_mpi PRIVATE LINKER:--as-needed)
  rayknit_embed_runtime(rayknit_mpi rayknit_join_job)
  set_target_properties(rayknit_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  add_dependencies(rayknit_cli rayknit_mpi)
endif()
