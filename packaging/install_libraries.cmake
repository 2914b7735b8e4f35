# Part of the install script. For the component `bundle`, it copies the shared libraries that `command` and
# `loaded_libraries` link to. For `portable`, it copies their licence notices from Debian's packages.

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${command}" LIBRARIES ${loaded_libraries}
  PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+|jbig|proj)\\."
  RESOLVED_DEPENDENCIES_VAR libraries)

if(CMAKE_INSTALL_COMPONENT STREQUAL bundle)
  file(INSTALL ${libraries} DESTINATION "${CMAKE_INSTALL_PREFIX}/lib" TYPE SHARED_LIBRARY FOLLOW_SYMLINK_CHAIN)
  return()
endif()

list(APPEND libraries ${loaded_libraries})
# A package may list a file under /lib or /usr/lib.
list(TRANSFORM libraries REPLACE "^(/usr)?/" "*/")
execute_process(COMMAND dpkg-query --search ${libraries} OUTPUT_VARIABLE owners ERROR_QUIET)
string(REGEX MATCHALL "(^|\n)[^:\n]+" packages "${owners}")
list(TRANSFORM packages STRIP)
foreach(package IN LISTS packages)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  if(EXISTS "${notice}")
    file(INSTALL "${notice}" DESTINATION "${CMAKE_INSTALL_PREFIX}/share/doc/rayknit/third-party/${package}")
  endif()
endforeach()
