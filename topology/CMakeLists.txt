rumor_library(topology
  address.cpp
  generators.cpp
  graph.cpp
  graph_draft.cpp
  graph_file.cpp
  graph_spec.cpp
  node_link.cpp
  setting.cpp
  spectral_gap.cpp
  text_file.cpp
  topology.cpp
  yaml.cpp)

find_package(Eigen3 CONFIG REQUIRED)
rumor_use_headers(rumor_topology Eigen3::Eigen)
target_link_libraries(rumor_topology PUBLIC rumor::core PRIVATE yaml-cpp::yaml-cpp)
rumor_unite(rumor_topology)
