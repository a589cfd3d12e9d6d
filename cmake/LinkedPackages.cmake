# The packages that Rumor's static libraries link. The installed package reads this file too.
find_package(Threads REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

# Debian's protobuf has no package file, and its yaml-cpp target has no namespace.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp INTERFACE IMPORTED)
  target_link_libraries(yaml-cpp::yaml-cpp INTERFACE yaml-cpp)
endif()
find_package(gRPC CONFIG REQUIRED)

if(RUMOR_CUDA_FOUND AND NOT TARGET CUDA::cudart_static)
  find_package(CUDAToolkit REQUIRED)
endif()

if(RUMOR_TORCH AND RUMOR_TORCH_WHEEL AND NOT TARGET torch)
  # The wheel's own package file demands a CUDA toolkit, even for work on the CPU.
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE
    ${RUMOR_TORCH_WHEEL}/include ${RUMOR_TORCH_WHEEL}/include/torch/csrc/api/include)
  target_link_libraries(torch INTERFACE
    ${RUMOR_TORCH_WHEEL}/lib/libtorch_cpu.so ${RUMOR_TORCH_WHEEL}/lib/libc10.so)
  # The wheel's headers of fmt hide the system's, and the wheel has no library for them.
  target_compile_definitions(torch INTERFACE FMT_HEADER_ONLY)
  if(EXISTS ${RUMOR_TORCH_WHEEL}/lib/libtorch_cuda.so)
    # No symbol of this library is used. It adds CUDA to libtorch as it is loaded.
    target_link_libraries(torch INTERFACE
      "-Wl,--push-state,--no-as-needed,${RUMOR_TORCH_WHEEL}/lib/libtorch_cuda.so,--pop-state")
  endif()
elseif(RUMOR_TORCH AND NOT TARGET torch)
  find_package(Torch CONFIG REQUIRED)
  if(TARGET caffe2::mkl AND NOT MKL_ROOT)
    # These would be folders such as /lib/intel64_win, and would end up in the RPATH.
    set_property(TARGET caffe2::mkl PROPERTY INTERFACE_LINK_DIRECTORIES "")
  endif()
endif()
