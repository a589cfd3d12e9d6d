rumor_library(algorithms
  collectives.cpp
  node.cpp
  rounds.cpp
  rules.cpp
  startup.cpp
  tree_mean.cpp
  worker.cpp)

target_link_libraries(rumor_algorithms PUBLIC rumor::topology)
