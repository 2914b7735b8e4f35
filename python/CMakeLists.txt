# The extension. In a build directory, the packages are assembled under python/, ready for PYTHONPATH.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# With nanobind's back end in a package of its own, the module needs only the stable ABI of Python 3.10.
nanobind_add_module(_core BACKEND_MODULE nanobind_backend NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE rayknit fmt::fmt)
rayknit_embed_runtime(_core PyInit__core)
# No symbol of the library or of the static CUDA runtime may collide with PyTorch's.
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python/rayknit"
  INSTALL_RPATH $ORIGIN/lib INSTALL_RPATH_USE_LINK_PATH ON UNITY_BUILD ${RAYKNIT_UNITY} UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS _core LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)

if(NOT SKBUILD)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.py *.pyi py.typed)
  foreach(file IN LISTS files)
    # The packages of the second distribution go beside the others.
    string(REGEX REPLACE "^slam/" "" output "${file}")
    configure_file("${file}" "${PROJECT_BINARY_DIR}/python/${output}" COPYONLY)
  endforeach()
endif()
