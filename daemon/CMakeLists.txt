find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# The part that needs no libtorch.
file(GLOB data_sources CONFIGURE_DEPENDS data/*.cpp)
add_library(rumord_files STATIC ${data_sources} checkpoints.cpp job_fingerprint.cpp job.cpp
  peer_count.cpp results.cpp)
target_link_libraries(rumord_files
  PUBLIC rumor::runtime
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

rumor_command(rumord batch.cpp device.cpp main.cpp models/gpt.cpp models/models.cpp optimizers.cpp
  report.cpp trainer.cpp training_samples.cpp)
target_link_libraries(rumord PRIVATE rumord_files rumor::torch CLI11::CLI11)
# CMake leaves out libraries that are inside the checkout, as those in .dev/ are.
if(RUMOR_TORCH_WHEEL)
  set_property(TARGET rumord APPEND PROPERTY INSTALL_RPATH ${RUMOR_TORCH_WHEEL}/lib)
else()
  set_property(TARGET rumord APPEND PROPERTY INSTALL_RPATH ${TORCH_INSTALL_PREFIX}/lib)
endif()
rumor_unite(rumord_files rumord)
