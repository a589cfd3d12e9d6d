file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
rumor_library(topology ${sources})

find_package(Eigen3 CONFIG REQUIRED)
rumor_use_headers(rumor_topology Eigen3::Eigen)
target_link_libraries(rumor_topology PUBLIC rumor::core fmt::fmt PRIVATE yaml-cpp::yaml-cpp)
rumor_unite(rumor_topology)
