add_library(shardsim_sim STATIC)
add_library(shardsim::shardsim ALIAS shardsim_sim)
target_include_directories(shardsim_sim PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(shardsim_sim PUBLIC cxx_std_20)
target_link_libraries(shardsim_sim PUBLIC shardsim_core PRIVATE TBB::tbb ${CMAKE_DL_LIBS})

# Usage: add_room(NAME [USES ROOM...] [LIBRARIES TARGET...] [JSON])
# The build fails if a file of the room includes any room that it does not use, or a JSON library without JSON.
function(add_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "JSON" "" "USES;LIBRARIES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${name}/*.hpp)
  add_library(shardsim_${name} OBJECT ${sources})
  compile_together(shardsim_${name} ${name})
  target_link_libraries(shardsim_${name} PRIVATE shardsim_core ${room_LIBRARIES})
  if(room_JSON)
    target_link_libraries(shardsim_${name} PRIVATE nlohmann_json::nlohmann_json)
    target_include_directories(shardsim_${name} SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
  endif()

  list(JOIN room_USES "," uses)
  add_custom_command(OUTPUT ${name}.checked
    COMMAND ${CMAKE_COMMAND} -DROOM=${CMAKE_CURRENT_SOURCE_DIR}/${name} -DUSES=${uses} -DJSON=${room_JSON}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_room.cmake
    COMMAND ${CMAKE_COMMAND} -E touch ${name}.checked
    DEPENDS ${sources} ${headers} check_room.cmake
    COMMENT "Checking the includes of sim/${name}" VERBATIM)
  target_sources(shardsim_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.checked)
  target_sources(shardsim_sim PRIVATE $<TARGET_OBJECTS:shardsim_${name}>)
endfunction()

add_room(model)
add_room(runtime USES model LIBRARIES TBB::tbb ${CMAKE_DL_LIBS})
add_room(judges USES model runtime)
# These judges are units of their own, so that they compile side by side.
compile_together(shardsim_judges judges/training)
compile_together(shardsim_judges judges/proofs)
add_room(input USES model runtime JSON)
add_room(report USES model runtime input JSON)
add_room(run USES model runtime judges input JSON)
add_room(api USES model runtime judges input report run)
target_include_directories(shardsim_api PRIVATE include)

# These are mostly templates of the JSON library, which -O2 takes a quarter longer over and makes no faster.
foreach(room input report run)
  target_compile_options(shardsim_${room} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()

# Only this source uses oneTBB, whose own accesses look like races. The tasks that it runs are instrumented in full.
if(SHARDSIM_SANITIZE MATCHES thread)
  set_property(SOURCE runtime/threads.cpp PROPERTY COMPILE_OPTIONS -fno-sanitize=thread -DSHARDSIM_THREAD_SANITIZER)
endif()

embed(shardsim_input schema ${PROJECT_SOURCE_DIR}/scenarios/scenario.schema.json)
set(scripts widgets layouts rules modules timeline usage main)
list(TRANSFORM scripts REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/report/page/\\0.js")
embed(shardsim_report page_script ${scripts})
embed(shardsim_report page_style ${CMAKE_CURRENT_SOURCE_DIR}/report/page/page.css)

optimise_when_sanitized(shardsim_runtime shardsim_judges)
