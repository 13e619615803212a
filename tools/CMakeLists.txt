find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(shardsim ${sources})
# Not the whole library: a first run need not wait for the C++ API.
target_link_libraries(shardsim PRIVATE shardsim_model shardsim_runtime shardsim_judges shardsim_input shardsim_report
                      shardsim_run shardsim_core CLI11::CLI11)
compile_together(shardsim cli)
# The program finds a backend when it is asked for one. These targets exist even where the backend cannot be built.
add_custom_target(shardsim_with_backends)
foreach(backend mpi cuda)
  add_custom_target(shardsim_with_${backend})
  add_dependencies(shardsim_with_${backend} shardsim)
  if(TARGET shardsim_${backend})
    add_dependencies(shardsim_with_${backend} shardsim_${backend})
  endif()
  add_dependencies(shardsim_with_backends shardsim_with_${backend})
endforeach()
embed(shardsim starter ${PROJECT_SOURCE_DIR}/scenarios/quickstart.json)
# Optimising CLI11 doubles the time that it takes to compile, and saves the user a fraction of a millisecond.
target_compile_options(shardsim PRIVATE -O0)

add_executable(shardsim_bench EXCLUDE_FROM_ALL bench_engine.cpp)
target_link_libraries(shardsim_bench PRIVATE shardsim_sim)

if(SHARDSIM_PYTHON)
  add_subdirectory(python)
endif()
