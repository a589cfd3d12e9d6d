find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

rumor_command(rumor
  certs.cpp
  chart.cpp
  check.cpp
  children.cpp
  codecs.cpp
  diagnosis.cpp
  drawing.cpp
  history.cpp
  launch.cpp
  main.cpp
  progress.cpp
  report.cpp
  run_folder.cpp
  show_topology.cpp
  status.cpp
  supervisor.cpp
  survey.cpp)
target_link_libraries(rumor PRIVATE rumor::runtime CLI11::CLI11 nlohmann_json::nlohmann_json)
rumor_unite(rumor)
