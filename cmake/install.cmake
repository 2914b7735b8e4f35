# The components:
#   command      the command, which finds libraries in ../lib
#   development  the static library and its headers
#   python       the extension, for the package's directory (python/CMakeLists.txt)
#   portable     what the archive and the wheel add to the command, and no tool finds by following its links
#   bundle       the libraries that all those link to, apart from the C and C++ runtimes

install(TARGETS rayknit_cli COMPONENT command)
# MPI itself is never bundled: it must be the one that the machine's launcher and network go with.
if(TARGET rayknit_mpi)
  install(TARGETS rayknit_mpi LIBRARY DESTINATION lib COMPONENT command)
endif()
install(FILES LICENSE DESTINATION share/doc/rayknit COMPONENT command)
set_target_properties(rayknit_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
# RPATH, unlike RUNPATH, also holds for the libraries' own dependencies.
target_link_options(rayknit_cli PRIVATE LINKER:--disable-new-dtags)

# PROJ looks for its database in ../share/proj, from its own directory.
find_file(PROJ_DATABASE proj.db HINTS "${PROJ_INCLUDE_DIR}/../share/proj" REQUIRED)
install(FILES "${PROJ_DATABASE}" DESTINATION share/proj COMPONENT portable EXCLUDE_FROM_ALL)
foreach(name proj geotiff tinyexr)
  find_library(${name}_LIBRARY ${name})
  if(NOT ${name}_LIBRARY)
    continue()
  endif()
  file(REAL_PATH "${${name}_LIBRARY}" file)
  execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${file}" OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" soname_line "${headers}")
  install(FILES "${file}" DESTINATION lib RENAME ${CMAKE_MATCH_1} COMPONENT portable EXCLUDE_FROM_ALL)
  list(APPEND loaded_libraries "${file}")
endforeach()

add_library(rayknit_jbig SHARED packaging/jbig_substitute.cpp)
set_target_properties(rayknit_jbig PROPERTIES OUTPUT_NAME jbig SUFFIX .so.0 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/substitutes")
install(TARGETS rayknit_jbig LIBRARY DESTINATION lib COMPONENT bundle EXCLUDE_FROM_ALL)

foreach(component portable bundle)
  install(CODE "set(command [[$<TARGET_FILE:rayknit_cli>]])
    set(loaded_libraries [[${loaded_libraries}]])
    include([[${PROJECT_SOURCE_DIR}/packaging/install_libraries.cmake]])" COMPONENT ${component} EXCLUDE_FROM_ALL)
endforeach()

# For find_package(rayknit).
include(CMakePackageConfigHelpers)
install(TARGETS rayknit EXPORT rayknitTargets ARCHIVE DESTINATION lib COMPONENT development
  FILE_SET HEADERS DESTINATION include COMPONENT development)
install(EXPORT rayknitTargets NAMESPACE rayknit:: DESTINATION lib/cmake/rayknit COMPONENT development)
configure_file(cmake/rayknitConfig.cmake.in rayknitConfig.cmake @ONLY)
write_basic_package_version_file(rayknitConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/rayknitConfig.cmake" "${PROJECT_BINARY_DIR}/rayknitConfigVersion.cmake"
  DESTINATION lib/cmake/rayknit COMPONENT development)
