file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shardsim_sim STATIC ${sources})
target_link_libraries(shardsim_sim PUBLIC shardsim_core PRIVATE TBB::tbb $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
