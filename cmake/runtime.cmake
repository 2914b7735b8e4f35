# rayknit_embed_runtime(TARGET SYMBOL) links GCC 16's C++ runtime into TARGET, since most distributions have an older
# one. It follows TARGET's other libraries. TARGET exports only SYMBOL, so that it collides with no other
# copy of that runtime or of CUDA's.

execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.a
  OUTPUT_VARIABLE compiler_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
# The sanitizers intercept functions of the shared runtime.
if(EXISTS "${compiler_runtime}" AND NOT CMAKE_CXX_FLAGS_RELEASE MATCHES sanitize)
  # Exceptions pass through oneTBB and nanobind, which use the system's runtime. Without eh_globals.o, this copy shares
  # that one's per-thread list and count of exceptions, whose layout the Itanium C++ ABI fixes.
  set(RAYKNIT_EMBEDDED_RUNTIME "${PROJECT_BINARY_DIR}/runtime/libstdc++.a")
  add_custom_command(OUTPUT "${RAYKNIT_EMBEDDED_RUNTIME}" DEPENDS "${compiler_runtime}"
    COMMAND "${CMAKE_COMMAND}" -E copy "${compiler_runtime}" "${RAYKNIT_EMBEDDED_RUNTIME}"
    COMMAND "${CMAKE_AR}" ds "${RAYKNIT_EMBEDDED_RUNTIME}" eh_globals.o)
  add_custom_target(rayknit_runtime DEPENDS "${RAYKNIT_EMBEDDED_RUNTIME}")
endif()

function(rayknit_embed_runtime target symbol)
  if(RAYKNIT_EMBEDDED_RUNTIME)
    set(exports "${CMAKE_CURRENT_BINARY_DIR}/${target}.map")
    file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: @symbol@; local: *; };\n" @ONLY)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}")
    target_link_libraries(${target} PRIVATE "${RAYKNIT_EMBEDDED_RUNTIME}")
    add_dependencies(${target} rayknit_runtime)
  endif()
endfunction()
