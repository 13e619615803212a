option(SHARDSIM_CUDA "Build the CUDA backend where the toolkit and NCCL are found" ON)
if(NOT SHARDSIM_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  return()
endif()

# Streams and NCCL's calls, which need neither cuBLAS nor a kernel.
add_library(shardsim_cuda_calls STATIC nccl_calls.cpp stream.cpp)
compile_together(shardsim_cuda_calls ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(shardsim_cuda_calls SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
target_link_libraries(shardsim_cuda_calls PUBLIC shardsim_core)

# Everything but the launch of a kernel. The tests link it with a double of the libraries.
add_library(shardsim_cuda_host STATIC
  communicators.cpp cuda_backend.cpp gpu_device.cpp gpu_products.cpp job.cpp rendezvous.cpp)
compile_together(shardsim_cuda_host ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shardsim_cuda_host PUBLIC shardsim_cuda_calls shardsim_launch)
# A module exports its two entry points, and none of what it links statically.
target_link_options(shardsim_cuda_host INTERFACE
                    $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>:LINKER:--exclude-libs,ALL>)
if(NOT SHARDSIM_SANITIZE)
  # A sanitizer's own functions are in the program that loads the module.
  target_link_options(shardsim_cuda_host INTERFACE LINKER:--no-undefined)
endif()

add_executable(shardsim_gpu_timing ${PROJECT_SOURCE_DIR}/tools/gpu_timing.cpp)
target_link_libraries(shardsim_gpu_timing PRIVATE shardsim_sim)

# The tests link this with the double too.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/gpu_order/*.cpp)
add_library(shardsim_gpu_order_objects OBJECT EXCLUDE_FROM_ALL ${sources})
compile_together(shardsim_gpu_order_objects ${PROJECT_SOURCE_DIR}/tools/gpu_order)
target_link_libraries(shardsim_gpu_order_objects PUBLIC shardsim_cuda_calls shardsim_sim)

if(SHARDSIM_TESTS)
  # Deferred until tests/ has found Catch2 and defined its functions.
  cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL include tests/backends/cuda/targets.cmake)
endif()

# nvcc takes no sanitizer, so a sanitized build has the host code alone, on its double.
if(SHARDSIM_SANITIZE)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # The driver compiles the PTX for any other GPU, once, and keeps the result.
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual 90-real)
endif()
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CMake 3.25 does not know nvcc's flag for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_library(shardsim_cuda_kernels STATIC kernels/launch.cu)
target_include_directories(shardsim_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(shardsim_cuda_kernels PROPERTIES CUDA_STANDARD 20 EXPORT_COMPILE_COMMANDS OFF)
# The host fuses no multiply with an add either.
target_compile_options(shardsim_cuda_kernels PRIVATE --expt-relaxed-constexpr --fmad=false
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers $<$<BOOL:${SHARDSIM_WERROR}>:-Werror=all-warnings>)

add_library(shardsim_cuda MODULE module.cpp)
target_link_libraries(shardsim_cuda PRIVATE
  shardsim_cuda_host shardsim_cuda_kernels CUDA::cudart_static CUDA::cublas ${NCCL_LIBRARY})

add_executable(shardsim_gpu_order)
target_link_libraries(shardsim_gpu_order PRIVATE shardsim_gpu_order_objects CUDA::cudart_static ${NCCL_LIBRARY})

# CMake adds the folders of the other libraries itself, but none inside the checkout, as a virtual environment may be.
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
set_property(TARGET shardsim_cuda shardsim_gpu_order APPEND PROPERTY INSTALL_RPATH ${nccl_folder})
