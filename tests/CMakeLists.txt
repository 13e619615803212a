find_package(Catch2 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.cpp core/*.cpp sim/*.cpp support/*.cpp)
add_executable(shardsim_tests ${sources})
target_link_libraries(shardsim_tests PRIVATE shardsim_sim)
if(TARGET Catch2::Catch2WithMain)
  target_link_libraries(shardsim_tests PRIVATE Catch2::Catch2WithMain)
else()
  # Some systems package Catch2 2 as a header alone.
  file(CONFIGURE OUTPUT main.cxx CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  target_sources(shardsim_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/main.cxx)
  target_link_libraries(shardsim_tests PRIVATE Catch2::Catch2)
endif()
target_compile_definitions(shardsim_tests PRIVATE SHARDSIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Catch2's macros take long to optimise, and the time goes in the libraries anyway.
target_compile_options(shardsim_tests PRIVATE -O0)
# The tests of the command line run the shardsim that lies beside them.
add_dependencies(shardsim_tests shardsim)

add_test(NAME unit COMMAND shardsim_tests "~[cli]")
add_test(NAME cli COMMAND shardsim_tests "[cli]")

add_executable(shardsim_example ${PROJECT_SOURCE_DIR}/docs/example.cpp)
target_link_libraries(shardsim_example PRIVATE shardsim_sim)
add_test(NAME example COMMAND shardsim_example)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION
  "w.grad: .R, S.1..\n.*: always\n.*: nonempty\n.*: invalid\ncaught: value_mismatch")
add_test(NAME scenarios COMMAND shardsim run ${PROJECT_SOURCE_DIR}/scenarios)
