# Sets RUMOR_CUDA_FOUND if the CUDA back end is wanted and nvcc 12 or later can build it.
include(${PROJECT_SOURCE_DIR}/cuda/Architectures.cmake)

# pip shows this output only if the build fails, so under pip a missing CUDA is an error.
function(rumor_go_without_cuda level reason)
  if(SKBUILD)
    message(FATAL_ERROR "Rumor cannot build its CUDA back end, because ${reason}\n"
      "To train on GPUs, put the nvcc of CUDA 12 or later on the path, or install a wheel of Rumor. "
      "To train on the CPU only, run the same command with RUMOR_CUDA=OFF before it:\n"
      "  RUMOR_CUDA=OFF pip install .\n")
  endif()
  message(${level} "Building without CUDA, because ${reason}")
endfunction()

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
    rumor_go_without_cuda(WARNING "nvcc fails with this compiler:\n${reason}")
  else()
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    rumor_choose_architectures()
    enable_language(CUDA)
    set(RUMOR_CUDA_FOUND ON)
  endif()
elseif(RUMOR_CUDA)
  rumor_go_without_cuda(STATUS "there is no nvcc of CUDA 12 or later.")
endif()
message(STATUS "Rumor's CUDA back end: ${RUMOR_CUDA_FOUND}")
