find_package(Catch2 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp sim/*.cpp support/*.cpp)
add_executable(shardsim_tests ${sources})
target_link_libraries(shardsim_tests PRIVATE shardsim_sim Catch2::Catch2WithMain)
target_compile_definitions(shardsim_tests PRIVATE SHARDSIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Catch2's macros take long to optimise, and the time goes in the libraries anyway.
target_compile_options(shardsim_tests PRIVATE -O0)
add_test(NAME unit COMMAND shardsim_tests)
