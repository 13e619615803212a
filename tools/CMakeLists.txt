find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(shardsim ${sources})
target_link_libraries(shardsim PRIVATE shardsim_sim CLI11::CLI11)
foreach(backend shardsim_mpi shardsim_cuda)
  if(TARGET ${backend})
    add_dependencies(shardsim ${backend})
  endif()
endforeach()
embed(cli/init.cpp starter ${PROJECT_SOURCE_DIR}/scenarios/quickstart.json)
embed(cli/init.cpp schema ${PROJECT_SOURCE_DIR}/scenarios/scenario.schema.json)
# Optimising CLI11 doubles the time that it takes to compile, and saves the user a fraction of a millisecond.
set_source_files_properties(cli/arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(shardsim_bench EXCLUDE_FROM_ALL bench_engine.cpp)
target_link_libraries(shardsim_bench PRIVATE shardsim_sim)

if(SHARDSIM_PYTHON)
  add_subdirectory(python)
endif()
