include(${PROJECT_SOURCE_DIR}/cuda/Sources.cmake)
find_package(Boost CONFIG REQUIRED COMPONENTS context)

target_sources(engine_tests PRIVATE device_test.cpp)
if(RUMOR_CUDA_FOUND)
  target_sources(engine_tests PRIVATE ../conformance/cuda_codec.cpp ../conformance/cuda_target.cpp)
  target_compile_definitions(engine_tests PRIVATE RUMOR_HAS_CUDA)
  target_link_libraries(engine_tests PRIVATE CUDA::cudart_static)
endif()

# TSan cannot follow the fibers. The emulated objects come first on the link line, so the engine
# uses them and not the CUDA library.
if(NOT RUMOR_SANITIZE STREQUAL thread)
  list(FILTER RUMOR_CUDA_SOURCES EXCLUDE REGEX "\\.cu$")
  add_library(emulated_cuda OBJECT
    ${RUMOR_CUDA_SOURCES}
    ../conformance/cuda_codec.cpp
    ../conformance/cuda_target.cpp
    emulation/kernels.cpp
    emulation/runtime.cpp
    emulation/threads.cpp)
  target_include_directories(emulated_cuda BEFORE PUBLIC emulation)
  target_link_libraries(emulated_cuda PUBLIC rumor::core Boost::context)
  rumor_tests(emulated_cuda_tests emulated_test.cpp emulated_peer_test.cpp)
  target_link_libraries(emulated_cuda_tests PRIVATE emulated_cuda)
endif()

# gpu-check's own program, on the stand-in too, so that its first run is not on someone's GPU.
if(NOT RUMOR_SANITIZE)
  add_executable(emulated_gpu_check ../gpu_check/main.cpp ../gpu_check/scalar_loops.cpp)
  target_link_libraries(emulated_gpu_check PRIVATE emulated_cuda test_support)
  add_test(NAME EmulatedGpuCheck.Cases COMMAND emulated_gpu_check cases)
  add_test(NAME EmulatedGpuCheck.Timing COMMAND emulated_gpu_check time 4)
endif()
