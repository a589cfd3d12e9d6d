# A project of its own that needs only nvcc and CMake: the C++ part of ./dev gpu-check.
cmake_minimum_required(VERSION 3.25)
project(rumor_gpu_check LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
get_filename_component(root ../.. ABSOLUTE)
include(${root}/cuda/Architectures.cmake)
find_package(CUDAToolkit 12 REQUIRED)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
rumor_choose_architectures()
enable_language(CUDA)
include(${root}/cuda/Sources.cmake)

set(plain_core backend/cpu/strided backend/schedule buffer/bytes buffer/pieces codec/codec
  codec/codec_spec codec/compression codec/segment tensor/dtype tensor/layout util/invariant util/text)
list(TRANSFORM plain_core REPLACE "(.+)" "${root}/core/\\1.cpp")
file(GLOB codecs CONFIGURE_DEPENDS ${root}/core/codec/builtin/*.cpp)

add_executable(gpu_check
  ${codecs}
  ${plain_core}
  ${RUMOR_CUDA_SOURCES}
  ../conformance/cases.cpp
  ../conformance/cuda_codec.cpp
  ../conformance/cuda_target.cpp
  ../conformance/scalar_target.cpp
  main.cpp
  scalar_loops.cpp)
rumor_configure_kernels(gpu_check)
target_include_directories(gpu_check PRIVATE ${root} ${root}/core/include)
target_compile_options(gpu_check PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
target_link_libraries(gpu_check PRIVATE CUDA::cudart_static)
