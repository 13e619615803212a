# Each backend is a module that is loaded only when it is asked for, so shardsim starts without its libraries.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_library(shardsim_launch STATIC EXCLUDE_FROM_ALL common/launch.cpp)
target_link_libraries(shardsim_launch PUBLIC shardsim_core)
add_subdirectory(mpi)
add_subdirectory(cuda)
