file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shardsim_core STATIC ${sources})
target_include_directories(shardsim_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(shardsim_core PUBLIC fmt::fmt Threads::Threads PRIVATE $<BUILD_INTERFACE:Eigen3::Eigen>)
