add_executable(library_task library_task.cpp)
target_link_libraries(library_task PRIVATE rayknit fmt::fmt)

find_package(Ceres REQUIRED)
add_executable(ceres_adjust ceres_adjust.cpp)
target_link_libraries(ceres_adjust PRIVATE rayknit Ceres::ceres fmt::fmt)
