# The fuzzer links only the parsers and what they call, since the other kernels would take most of the build time.
set(library "${PROJECT_SOURCE_DIR}/src/rayknit")
set(patterns core/* compute/* geometry/* scene/* io/* image/jpeg_scan image/masks pipeline/report/geospatial_fields
  pipeline/report/report pipeline/workspace/manifest pipeline/workspace/marker pipeline/workspace/migration)
list(TRANSFORM patterns REPLACE ".+" "${library}/\\0.cpp")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns} ../support/parsers*.cpp)
list(FILTER sources EXCLUDE REGEX /kernels/)
add_executable(rayknit_fuzz main.cpp ../support/files.cpp ${sources})
target_include_directories(rayknit_fuzz PRIVATE .. "$<TARGET_PROPERTY:rayknit,INCLUDE_DIRECTORIES>")
rayknit_kernels(rayknit_fuzz "${library}/image/kernels/jpeg_scan.cpp")
target_compile_options(rayknit_fuzz PRIVATE "-idirafter${GEOTIFF_INCLUDE_DIR}")
target_precompile_headers(rayknit_fuzz PRIVATE ${RAYKNIT_COMMON_HEADERS})
get_target_property(libraries rayknit LINK_LIBRARIES)
target_link_libraries(rayknit_fuzz PRIVATE ${libraries} GTest::gmock -fsanitize=fuzzer)
