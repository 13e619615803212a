file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(shardsim_sim STATIC ${sources})
add_library(shardsim::shardsim ALIAS shardsim_sim)
target_include_directories(shardsim_sim PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(shardsim_sim PUBLIC cxx_std_20)
target_link_libraries(shardsim_sim PUBLIC shardsim_core PRIVATE TBB::tbb ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

set(scripts widgets layouts rules timeline usage main)
list(TRANSFORM scripts REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/report/page/\\0.js")
embed(report/html_report.cpp page_script ${scripts})
embed(report/html_report.cpp page_style ${CMAKE_CURRENT_SOURCE_DIR}/report/page/page.css)

optimise_when_sanitized(judges/rules/compare.cpp judges/rules/element_layout.cpp judges/rules/sweep.cpp judges/rules/trial.cpp judges/rules/values.cpp)
