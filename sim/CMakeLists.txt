file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shardsim_sim STATIC ${sources})
target_include_directories(shardsim_sim PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(shardsim_sim PUBLIC shardsim_core PRIVATE TBB::tbb ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
