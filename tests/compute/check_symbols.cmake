# The linker keeps one copy of an inline function. If it kept the one built for AVX-512, older processors would crash.
# So every function that OBJECTS export must carry SET in its name: as a namespace, or as a template argument.

list(FILTER OBJECTS EXCLUDE REGEX "\\.[gp]ch$")
execute_process(COMMAND "${NM}" --demangle --defined-only --extern-only ${OBJECTS} OUTPUT_VARIABLE symbols
  COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "rayknit::${SET}::|rayknit::run_(row|thread_block)<")
if(functions)
  message(FATAL_ERROR "shared between instruction sets: ${functions}")
endif()
