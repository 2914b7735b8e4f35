find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX ^kernels/)
list(FILTER sources EXCLUDE REGEX "^(fuzz|kernels|package)/")

add_executable(rayknit_tests ${sources})
target_include_directories(rayknit_tests PRIVATE .)
target_link_libraries(rayknit_tests PRIVATE rayknit GTest::gmock rapidcheck fmt::fmt nlohmann_json::nlohmann_json
  Eigen3::Eigen LibArchive::LibArchive)
target_compile_options(rayknit_tests PRIVATE -O1)
# Each directory is compiled as one file, which instantiates GoogleTest's templates once.
set_target_properties(rayknit_tests PROPERTIES UNITY_BUILD ${RAYKNIT_UNITY} UNITY_BUILD_MODE GROUP)
foreach(file IN LISTS sources)
  cmake_path(GET file PARENT_PATH directory)
  set_property(SOURCE ${file} PROPERTY UNITY_GROUP ${directory})
endforeach()
target_precompile_headers(rayknit_tests PRIVATE ${RAYKNIT_COMMON_HEADERS} <gmock/gmock.h> <nlohmann/json.hpp>)
rayknit_kernels(rayknit_tests ${kernels})
# The command's tests run the rayknit in their directory.
add_dependencies(rayknit_tests rayknit_cli)
if(TARGET rayknit_mpi AND MPIEXEC_EXECUTABLE)
  target_compile_definitions(rayknit_tests PRIVATE RAYKNIT_MPIRUN="${MPIEXEC_EXECUTABLE}")
else()
  target_compile_definitions(rayknit_tests PRIVATE RAYKNIT_MPIRUN="")
endif()
gtest_discover_tests(rayknit_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

if(CMAKE_CXX_FLAGS_RELEASE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()

# The sanitized builds inline less, and are not for other machines.
foreach(set IN LISTS RAYKNIT_CPU_TARGETS)
  if(NOT set STREQUAL scalar AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
    add_test(NAME Kernels.ShareNoCodeWithOtherSets/${set}
      COMMAND "${CMAKE_COMMAND}" -DNM=${CMAKE_NM} -DSET=${set} "-DOBJECTS=$<TARGET_OBJECTS:rayknit_${set}>"
        -P "${CMAKE_CURRENT_SOURCE_DIR}/compute/check_symbols.cmake")
  endif()
endforeach()

add_test(NAME PublicHeaders.CompileAlone
  COMMAND "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --target rayknit_verify_interface_header_sets --parallel 1)
# It is long, so it starts first.
set_tests_properties(PublicHeaders.CompileAlone PROPERTIES COST 100)

find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
if(DPKG_SHLIBDEPS AND NOT CMAKE_CROSSCOMPILING AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
  add_test(NAME Packages.RunOutsideTheCheckout
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh" "${PROJECT_BINARY_DIR}")
  # Both run the build tool in the build directory.
  set_tests_properties(Packages.RunOutsideTheCheckout PublicHeaders.CompileAlone PROPERTIES RESOURCE_LOCK build)
endif()

if(RAYKNIT_PYTHON)
  if(TEST Packages.RunOutsideTheCheckout)
    add_test(NAME Packages.WheelRunsOnItsOwnLibraries
      COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/package/check_wheel.sh" "${PROJECT_BINARY_DIR}" "${Python_EXECUTABLE}")
    set_tests_properties(Packages.WheelRunsOnItsOwnLibraries PROPERTIES COST 90)
  endif()

  # Each test file runs in a process of its own, and copies this workspace instead of rendering the scene again.
  set(small_workspace "${CMAKE_CURRENT_BINARY_DIR}/small_workspace")
  add_test(NAME SmallWorkspace.Remove COMMAND "${CMAKE_COMMAND}" -E rm -rf "${small_workspace}")
  add_test(NAME SmallWorkspace.Create
    COMMAND rayknit_cli demo -o "${small_workspace}" --true-cameras --max-image-size 160 --device cpu)
  set_tests_properties(SmallWorkspace.Remove SmallWorkspace.Create PROPERTIES FIXTURES_SETUP small_workspace COST 100)
  set_tests_properties(SmallWorkspace.Create PROPERTIES DEPENDS SmallWorkspace.Remove)

  file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
  foreach(file IN LISTS python_tests)
    cmake_path(GET file STEM name)
    add_test(NAME Python.${name} COMMAND "${Python_EXECUTABLE}" -m pytest -q -rs -p no:cacheprovider "${file}")
    # A file whose tests all skip prints no count of passed ones.
    set_tests_properties(Python.${name} PROPERTIES FIXTURES_REQUIRED small_workspace
      ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;RAYKNIT_SMALL_WORKSPACE=${small_workspace}"
      ENVIRONMENT_MODIFICATION "PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin"
      SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
  endforeach()
endif()
