find_package(Catch2 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/double/*.cpp)
add_library(shardsim_cuda_stand_ins STATIC ${sources})
target_link_libraries(shardsim_cuda_stand_ins PUBLIC shardsim_cuda_host)
set(on_double shardsim_cuda_host shardsim_cuda_stand_ins)

add_library(shardsim_cuda_double MODULE ${CMAKE_CURRENT_LIST_DIR}/double_module.cpp)
target_link_libraries(shardsim_cuda_double PRIVATE ${on_double})

# tests/packages/gpu_check.sh builds and runs it.
add_executable(shardsim_gpu_order_double EXCLUDE_FROM_ALL)
target_link_libraries(shardsim_gpu_order_double PRIVATE shardsim_gpu_order_objects shardsim_cuda_stand_ins)

file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*_test.cpp)
add_executable(shardsim_cuda_double_tests ${sources})
compile_together(shardsim_cuda_double_tests ${CMAKE_CURRENT_LIST_DIR})
set_up_catch_test(shardsim_cuda_double_tests)
target_link_libraries(shardsim_cuda_double_tests PRIVATE ${on_double})

add_test(NAME cuda_double COMMAND shardsim_cuda_double_tests)
# The suite's four ranks share one GPU, are split over three, or have one each and use NCCL's collectives.
foreach(count 1 3 4)
  add_backend_suite(cuda_double_${count} $<TARGET_FILE:shardsim_cuda_double>)
  set_property(TEST cuda_double_${count} APPEND PROPERTY ENVIRONMENT SHARDSIM_DOUBLE_GPUS=${count})
endforeach()
add_test(NAME cuda_double_timing_tool COMMAND shardsim_gpu_timing $<TARGET_FILE:shardsim_cuda_double> 20)
set_tests_properties(cuda_double_timing_tool PROPERTIES PASS_REGULAR_EXPRESSION "\"cuda-double\".*\"redistribution\": [0-9]")
