find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# The package's name becomes a macro, in which clang-tidy would take its usual hyphen for a minus.
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${sources} ../cli/output.cpp
                    BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend)
target_link_libraries(_core PRIVATE shardsim_sim)
install(TARGETS _core LIBRARY DESTINATION shardsim COMPONENT python)
if(SKBUILD)
  # The program looks for a backend beside itself.
  install(TARGETS shardsim RUNTIME DESTINATION shardsim_native COMPONENT python)
  if(TARGET shardsim_cuda)
    install(TARGETS shardsim_cuda LIBRARY DESTINATION shardsim_native COMPONENT python)
  endif()
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/scenarios
          DESTINATION ${SKBUILD_DATA_DIR}/share/shardsim COMPONENT python)
  install(FILES ${PROJECT_SOURCE_DIR}/README.md DESTINATION ${SKBUILD_DATA_DIR}/share/shardsim COMPONENT python)
endif()
