include(${CMAKE_CURRENT_SOURCE_DIR}/Sources.cmake)

if(NOT RUMOR_CUDA_FOUND)
  rumor_library(cuda absent.cpp info/build_absent.cpp info/machine.cpp)
  target_link_libraries(rumor_cuda PUBLIC rumor::core PRIVATE ${CMAKE_DL_LIBS})
  return()
endif()

rumor_library(cuda ${RUMOR_CUDA_SOURCES} info/build.cpp info/machine.cpp)
rumor_configure_kernels(rumor_cuda)
rumor_list_architectures(architectures)
set_source_files_properties(info/build.cpp PROPERTIES
  COMPILE_DEFINITIONS RUMOR_CUDA_ARCHITECTURES="${architectures}")
# The static runtime looks for a driver only when it is first called, so one binary runs anywhere.
target_link_libraries(rumor_cuda PUBLIC rumor::core PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
