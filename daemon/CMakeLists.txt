find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# The part that needs no libtorch.
add_library(rumord_files STATIC
  checkpoints.cpp
  data/cifar.cpp
  data/data_file.cpp
  data/dataset.cpp
  data/idx.cpp
  data/npy.cpp
  data/split.cpp
  fingerprint.cpp
  job.cpp
  results.cpp)
target_link_libraries(rumord_files
  PUBLIC rumor::runtime
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

rumor_command(rumord main.cpp models.cpp optimizers.cpp report.cpp trainer.cpp)
target_link_libraries(rumord PRIVATE rumord_files rumor::torch CLI11::CLI11)
rumor_unite(rumord_files rumord)
