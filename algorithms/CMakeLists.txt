file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
rumor_library(algorithms ${sources})

target_link_libraries(rumor_algorithms PUBLIC rumor::topology)
rumor_unite(rumor_algorithms)
