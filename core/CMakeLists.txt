file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shardsim_core STATIC ${sources})
target_include_directories(shardsim_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(shardsim_core PUBLIC fmt::fmt Threads::Threads PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
compile_together(shardsim_core ops base layout)
compile_together(shardsim_core lower exec plan)
compile_together(shardsim_core tensor)
compile_together(shardsim_core proof formula)

# Each file of ops/builtin declares a family of ops, in a function that is named after it.
file(GLOB families RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ops/builtin CONFIGURE_DEPENDS ops/builtin/*.cpp)
list(TRANSFORM families REPLACE "(.+)\\.cpp" "declare_\\1")
list(JOIN families ", " families)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/op_families.hpp @ONLY CONTENT [[
#pragma once
namespace shardsim::internal {
using OpFamily = void(Catalog&);
OpFamily @families@;
inline constexpr OpFamily* op_families[] = {@families@};
}
]])
target_include_directories(shardsim_core PRIVATE ${PROJECT_BINARY_DIR}/generated)

# Without traps and errno, the compiler may vectorise selects and square roots. No result changes.
set_source_files_properties(tensor/host/map.cpp tensor/host/lines.cpp tensor/sums.cpp PROPERTIES COMPILE_OPTIONS
  "-ftree-vectorize;-fno-trapping-math;-fno-math-errno;$<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>")

# The vector kernels are built again for each wider instruction set, and one set is picked at run time. They are always
# optimised, so that no inline function of the standard library is emitted with wide instructions.
function(add_vector_kernels name)
  add_library(shardsim_${name} OBJECT tensor/host/vector_kernels.cpp tensor/host/vector_product.cpp)
  target_include_directories(shardsim_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(shardsim_${name} PRIVATE Eigen3::Eigen)
  target_compile_definitions(shardsim_${name} PRIVATE SHARDSIM_INSTRUCTIONS=${name} Eigen=Eigen_${name} NDEBUG)
  # GCC 12 takes the undefined registers in its own AVX-512 intrinsics for uninitialised values.
  target_compile_options(shardsim_${name} PRIVATE -O2 ${ARGN} -Wno-uninitialized
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set_target_properties(shardsim_${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_sources(shardsim_core PRIVATE $<TARGET_OBJECTS:shardsim_${name}>)
endfunction()

# A sanitized build checks the same source in its baseline form.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT SHARDSIM_SANITIZE)
  add_vector_kernels(avx2 -mavx2 -mfma)
  add_vector_kernels(avx512 -mavx512f -mavx512dq -mfma)
  set_source_files_properties(tensor/host/vector_choice.cpp PROPERTIES COMPILE_DEFINITIONS SHARDSIM_WIDE_KERNELS)
endif()

optimise_when_sanitized(shardsim_core)
