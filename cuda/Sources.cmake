# The files and flags of the CUDA back end. The library, its emulated build and gpu-check all use
# them.
set(RUMOR_CUDA_SOURCES backend.cpp channel.cpp device.cpp device_backend.cpp kernels.cu
  pass_queue.cpp slots.cpp staged.cpp state_backend.cpp)
list(TRANSFORM RUMOR_CUDA_SOURCES PREPEND ${CMAKE_CURRENT_LIST_DIR}/)

# Debian 12's CMake does not know that nvcc has C++20, and would quietly ask for C++17.
if(CMAKE_VERSION VERSION_LESS 3.25.2)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

function(rumor_configure_kernels target)
  set_target_properties(${target} PROPERTIES
    CUDA_STANDARD 20
    CUDA_RUNTIME_LIBRARY None)
  # To match the CPU's bits, kernels need IEEE arithmetic: no fused multiply-add, exact division,
  # and denormals kept.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--prec-div=true;--prec-sqrt=true;--ftz=false;--expt-relaxed-constexpr>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills>")
endfunction()
