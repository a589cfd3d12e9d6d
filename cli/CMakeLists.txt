find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

rumor_command(rumor
  certs.cpp
  children.cpp
  codecs.cpp
  launch.cpp
  main.cpp
  progress.cpp
  remote.cpp
  run_folder.cpp
  show_topology.cpp
  supervisor.cpp)
target_link_libraries(rumor PRIVATE rumor::runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
rumor_unite(rumor)
