# The libraries give libFuzzer their coverage only where SHARDSIM_SANITIZE has fuzzer-no-link, as in tools/fuzz.sh.
# Without it the tests below still mutate their seeds, blindly.
add_custom_target(shardsim_fuzzers)

function(add_fuzzer name runs)
  add_executable(shardsim_fuzz_${name} ${name}_fuzzer.cpp ${ARGN})
  target_link_libraries(shardsim_fuzz_${name} PRIVATE shardsim_sim nlohmann_json::nlohmann_json)
  target_link_options(shardsim_fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(shardsim_fuzz_${name} PRIVATE SHARDSIM_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_dependencies(shardsim_fuzzers shardsim_fuzz_${name})
  add_test(NAME fuzz_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh $<TARGET_FILE:shardsim_fuzz_${name}>
           ${CMAKE_CURRENT_BINARY_DIR}/${name} -runs=${runs} -seed=1)
endfunction()

add_fuzzer(placement 20000)
add_fuzzer(rule 20000)
add_fuzzer(text 20000)
add_fuzzer(scenario 300 mutator.cpp)
# libFuzzer stops if it sees no coverage at all, and that of the mutator would only mislead it.
set_source_files_properties(placement_fuzzer.cpp rule_fuzzer.cpp scenario_fuzzer.cpp text_fuzzer.cpp
                            PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
set_source_files_properties(mutator.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
