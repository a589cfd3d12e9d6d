rumor_library(algorithms
  collectives.cpp
  drift.cpp
  gradients.cpp
  healer.cpp
  inflow.cpp
  live_graph.cpp
  membership.cpp
  mixing.cpp
  muster.cpp
  node.cpp
  pace.cpp
  reducer.cpp
  reduction.cpp
  results.cpp
  roster.cpp
  rounds.cpp
  rules.cpp
  screen.cpp
  shares.cpp
  startup.cpp
  tree_mean.cpp
  worker.cpp
  worker_reduce.cpp)

target_link_libraries(rumor_algorithms PUBLIC rumor::topology)
rumor_unite(rumor_algorithms)
