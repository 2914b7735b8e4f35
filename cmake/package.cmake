# `cpack` in the build directory makes an archive with the command and its libraries, and a .deb with the command and the
# C++ library.

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Cameras, depth maps, clouds and meshes from photos, video or RGB-D frames")
set(CPACK_PACKAGE_CONTACT "The rayknit project")
set(CPACK_PACKAGE_FILE_NAME "rayknit-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_STRIP_FILES ON)
set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_GROUPING ALL_COMPONENTS_IN_ONE)
set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION graphics)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ffmpeg, libgeotiff5, libheif1, libtinyexr1d")
set(CPACK_COMPONENTS_ALL command portable bundle)
include(CPack)
