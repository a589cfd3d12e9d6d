include(${CMAKE_CURRENT_SOURCE_DIR}/Sources.cmake)

if(NOT RUMOR_CUDA_FOUND)
  rumor_library(cuda absent.cpp)
  target_link_libraries(rumor_cuda PUBLIC rumor::core)
  return()
endif()

rumor_library(cuda ${RUMOR_CUDA_SOURCES})
rumor_configure_kernels(rumor_cuda)
# The static runtime looks for a driver only when it is first called, so one binary runs anywhere.
target_link_libraries(rumor_cuda PUBLIC rumor::core PRIVATE CUDA::cudart_static)
