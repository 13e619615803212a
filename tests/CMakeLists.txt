find_package(Catch2 REQUIRED)

if(NOT TARGET Catch2::Catch2WithMain)
  # Some systems package Catch2 2 as a header alone.
  file(CONFIGURE OUTPUT main.cxx CONTENT "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n")
  add_library(shardsim_catch_main STATIC ${CMAKE_CURRENT_BINARY_DIR}/main.cxx)
  target_link_libraries(shardsim_catch_main PUBLIC Catch2::Catch2)
  target_compile_options(shardsim_catch_main PRIVATE -O0)
  set_target_properties(shardsim_catch_main PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

function(set_up_catch_test target)
  if(TARGET shardsim_catch_main)
    target_link_libraries(${target} PRIVATE shardsim_catch_main)
  else()
    target_link_libraries(${target} PRIVATE Catch2::Catch2WithMain)
  endif()
  target_compile_definitions(${target} PRIVATE SHARDSIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  # Catch2's macros take long to optimise, and the time goes in the libraries anyway.
  target_compile_options(${target} PRIVATE -O0)
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS cli/*.cpp core/*.cpp sim/*.cpp support/*.cpp)
add_executable(shardsim_tests ${sources})
foreach(folder core support sim/input sim/judges sim/report sim/run)
  compile_together(shardsim_tests ${folder})
endforeach()
set_up_catch_test(shardsim_tests)
target_link_libraries(shardsim_tests PRIVATE shardsim_sim)
# The tests of the command line run the shardsim that lies beside them.
add_dependencies(shardsim_tests shardsim)

add_test(NAME unit COMMAND shardsim_tests "~[cli]~[lower]")
add_test(NAME lowering COMMAND shardsim_tests "[lower]")
# These take longest, so they start first.
set_tests_properties(unit lowering PROPERTIES COST 100)
if(SHARDSIM_SANITIZE)
  # The whole slice of random rules would take minutes there.
  set_property(TEST unit APPEND PROPERTY ENVIRONMENT SHARDSIM_RANDOM_RULES=10000)
endif()
add_test(NAME cli COMMAND shardsim_tests "[cli]")
if(NOT SHARDSIM_SANITIZE)
  add_test(NAME large_input COMMAND shardsim_tests "[large]")
endif()

option(SHARDSIM_LEMMA_TESTS "Check the prover's lemmas, which needs Z3" OFF)
if(SHARDSIM_LEMMA_TESTS)
  find_library(Z3_LIBRARY z3 REQUIRED)
  add_executable(shardsim_lemma_tests lemmas/lemmas_test.cpp)
  set_up_catch_test(shardsim_lemma_tests)
  target_link_libraries(shardsim_lemma_tests PRIVATE shardsim_core ${Z3_LIBRARY})
  add_test(NAME lemmas COMMAND shardsim_lemma_tests)
endif()

# For ThreadSanitizer: the tests that use threads, which spares a third build of all the others.
add_executable(shardsim_thread_tests EXCLUDE_FROM_ALL core/layout/mesh_test.cpp sim/run/runner_test.cpp)
set_up_catch_test(shardsim_thread_tests)
set_target_properties(shardsim_thread_tests PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(shardsim_thread_tests PRIVATE shardsim_sim)

function(add_example name source)
  add_executable(shardsim_${name} ${source})
  target_link_libraries(shardsim_${name} PRIVATE shardsim::shardsim)
  add_test(NAME ${name} COMMAND shardsim_${name})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION
    "w.grad: .R, S.1..\n.*: always\n.*: nonempty\n.*: invalid\ncaught: value_mismatch")
endfunction()

add_example(example ${PROJECT_SOURCE_DIR}/docs/example.cpp)
add_example(example_0.1 release/0.1/examples/example.cpp)

# The check that keeps the rooms of sim apart, on a room that is told to use too little.
add_test(NAME room_check COMMAND ${CMAKE_COMMAND} -DROOM=${PROJECT_SOURCE_DIR}/sim/report -DUSES=model -DJSON=ON
         -P ${PROJECT_SOURCE_DIR}/sim/check_room.cmake)
set_tests_properties(room_check PROPERTIES PASS_REGULAR_EXPRESSION "may[ \n]+not[ \n]+use[ \n]+sim/input")
add_test(NAME runpaths COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packages/runpaths.sh ${PROJECT_BINARY_DIR} -maxdepth 1)
add_test(NAME scenarios COMMAND shardsim run --strict ${PROJECT_SOURCE_DIR}/scenarios)

option(SHARDSIM_FUZZ "Build the libFuzzer targets, which need clang" OFF)
if(SHARDSIM_FUZZ)
  add_subdirectory(fuzz)
endif()

add_executable(shardsim_backend_tests backends/suite_test.cpp)
set_up_catch_test(shardsim_backend_tests)
target_link_libraries(shardsim_backend_tests PRIVATE shardsim_sim)
add_dependencies(shardsim_backend_tests shardsim)

function(add_backend_suite name backend)
  add_test(NAME ${name} COMMAND ${ARGN} $<TARGET_FILE:shardsim_backend_tests>)
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT SHARDSIM_TEST_BACKEND=${backend})
endfunction()

if(TARGET shardsim_mpi)
  set(mpirun ${PROJECT_SOURCE_DIR}/tools/mpirun.sh)
  # Three processes share the four ranks; four have one each, and use MPI's own collectives.
  foreach(count 3 4)
    add_backend_suite(mpi_${count} mpi ${mpirun} -n ${count})
  endforeach()
  # Open MPI keeps memory until the process ends.
  set_property(TEST mpi_3 mpi_4 APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  set_property(TEST mpi_3 mpi_4 PROPERTY PROCESSORS 2)
  if(NOT SHARDSIM_SANITIZE)
    add_test(NAME mpi_faults COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/backends/mpi_faults.sh ${mpirun} $<TARGET_FILE:shardsim>)
  endif()
endif()
