find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
rumor_command(rumor ${sources})
target_link_libraries(rumor PRIVATE rumor::runtime rumor::cuda rumor::proto CLI11::CLI11
  nlohmann_json::nlohmann_json)
rumor_unite(rumor)
