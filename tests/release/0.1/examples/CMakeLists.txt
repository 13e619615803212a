cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(shardsim 0.1 REQUIRED)
add_executable(example example.cpp)
target_link_libraries(example PRIVATE shardsim::shardsim)
