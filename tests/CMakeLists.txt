find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

function(rumor_tests name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  rumor_optimize_lightly(${name})
  # Protobuf's headers mark its containers for ASan, but its packaged library does not unmark them.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 ENVIRONMENT ASAN_OPTIONS=detect_container_overflow=0)
endfunction()

add_library(test_support STATIC conformance/cases.cpp conformance/scalar_target.cpp
  support/codecs.cpp support/fleet.cpp support/local_run.cpp support/reference.cpp support/rig.cpp
  support/script.cpp support/sim_links.cpp support/sim_network.cpp)
target_link_libraries(test_support PUBLIC rumor::runtime hwy::hwy)

add_library(chaos_support STATIC chaos/chaos.cpp chaos/faults.cpp chaos/training.cpp
  chaos/world.cpp)
target_link_libraries(chaos_support PUBLIC test_support rumor::proto)
add_executable(chaos EXCLUDE_FROM_ALL chaos/main.cpp)
target_link_libraries(chaos PRIVATE chaos_support)

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS
  algorithms/*.cpp core/*.cpp runtime/*.cpp topology/*.cpp)
rumor_tests(engine_tests ${engine_sources} chaos/chaos_test.cpp fuzz/mutation_test.cpp)
target_link_libraries(engine_tests PRIVATE chaos_support fuzz_targets)

add_subdirectory(fuzz)
rumor_unite(test_support chaos_support fuzz_targets engine_tests)
rumor_optimize_lightly(fuzz_targets)
add_subdirectory(cuda)
add_subdirectory(release)

rumor_tests(cli_tests cli/doctor_test.cpp ../cli/doctor/problems.cpp)

if(RUMOR_TORCH)
  rumor_tests(torch_tests daemon/job_test.cpp bindings/torch/gossip_test.cpp
    bindings/torch/gossip_cases_test.cpp release/gossip_api_test.cpp)
  target_link_libraries(torch_tests PRIVATE rumor::torch rumord_files)
  rumor_unite(torch_tests)

  rumor_tests(daemon_device_tests daemon/device_test.cpp ../daemon/device.cpp ../daemon/optimizers.cpp)
  target_link_libraries(daemon_device_tests PRIVATE torch rumord_files)
  rumor_unite(daemon_device_tests)

  # Not built here: its test builds it against an installed Rumor. This gives clang-tidy its flags.
  add_library(libtorch_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/libtorch/regression.cpp)
  target_link_libraries(libtorch_example PRIVATE rumor::torch)
endif()
