cmake_minimum_required(VERSION 3.22)
file(STRINGS tools/cli/version.hpp version REGEX "version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(shardsim VERSION ${version} LANGUAGES CXX)

option(SHARDSIM_TESTS "Build the tests" ON)
option(SHARDSIM_PYTHON "Build the Python module, as pip does" OFF)
option(SHARDSIM_UNITY "Compile neighbouring sources together: a whole build is twice as fast, a small change slower" ON)
option(SHARDSIM_WERROR "Treat warnings as errors" OFF)
set(SHARDSIM_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# The few loops that gain from -O3 ask for it; elsewhere it only slows the build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# CUDA's libraries are seldom where the loader looks, so an installed file keeps its RUNPATH. One that was to be changed
# at installation would be built with a colon at its end, which makes the loader search the current folder.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

find_program(CCACHE ccache)
if(CCACHE)
  # With relative paths, a copy of the checkout elsewhere, as pip makes, finds the same objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-semantic-interposition>")
# GCC takes a source that is compiled with its neighbours for a header, where a type of an anonymous namespace is a fault.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # GCC would clear each new tensor with `rep stos`, which takes as long to start as the rest of making one.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-mmemset-strategy=libcall:-1:noalign>)
endif()
if(SHARDSIM_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(SHARDSIM_SANITIZE)
  add_compile_options(-fsanitize=${SHARDSIM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SHARDSIM_SANITIZE})
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)

# Usage: compile_together(TARGET FOLDER...). Makes one translation unit of the target's sources below these folders.
# Most of the time for one source goes on the headers and templates that it shares with its neighbours. The names in
# their anonymous namespaces must all differ. A source with options of its own is still compiled alone.
function(compile_together target)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources ${patterns})
  cmake_path(GET ARGV1 FILENAME name)
  set_property(SOURCE ${sources} PROPERTY UNITY_GROUP ${name})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHARDSIM_UNITY} UNITY_BUILD_MODE GROUP)
endfunction()

# A sanitized build is not optimised, except for the targets that the tests spend their time in.
function(optimise_when_sanitized)
  if(SHARDSIM_SANITIZE)
    set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -O1)
  endif()
endfunction()

# Usage: embed(TARGET NAME FILE...). Lets TARGET include embedded/NAME.hpp, with a string constant NAME that holds the files, joined.
function(embed target name)
  set(text "")
  foreach(path ${ARGN})
    file(READ ${path} part)
    string(APPEND text "${part}")
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded/${name}.hpp @ONLY CONTENT [[
#pragma once
namespace shardsim::internal::embedded {
inline constexpr const char* @name@ = R"embedded(@text@)embedded";
}
]])
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

add_subdirectory(core)
add_subdirectory(sim)
add_subdirectory(backends)
add_subdirectory(tools)
add_subdirectory(tools/packaging)
if(SHARDSIM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
