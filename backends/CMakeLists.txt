# Each backend is a module that is loaded only when it is asked for, so shardsim starts without its libraries.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(mpi)
add_subdirectory(cuda)
