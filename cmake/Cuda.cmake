# Sets RUMOR_CUDA_FOUND if the CUDA back end is wanted and nvcc 12 or later can build it.
set(RUMOR_CUDA_FOUND OFF)
if(RUMOR_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(RUMOR_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  # nvcc refuses host compilers that are newer than it knows, and that must not fail the whole build.
  file(WRITE ${PROJECT_BINARY_DIR}/probe.cu "#include <bit>\n__global__ void probe() {}\n")
  execute_process(
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -ccbin ${CMAKE_CXX_COMPILER} -std=c++20 -c probe.cu
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed ERROR_VARIABLE reason OUTPUT_QUIET)
  if(failed)
    message(WARNING "Building without CUDA, because nvcc fails with this compiler:\n${reason}")
  else()
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
    set(CMAKE_CUDA_ARCHITECTURES 80)
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    enable_language(CUDA)
    set(RUMOR_CUDA_FOUND ON)
  endif()
endif()
message(STATUS "Rumor's CUDA back end: ${RUMOR_CUDA_FOUND}")
