# Sets CMAKE_CUDA_ARCHITECTURES, unless the user has. Call it after finding CUDAToolkit, and before
# enabling the language, which would fill in nvcc's own default.
function(rumor_choose_architectures)
  if(DEFINED CMAKE_CUDA_ARCHITECTURES)
    return()
  endif()
  # Machine code also runs on the later GPUs of its major version, as sm_80 does on sm_89. The
  # driver compiles sm_75's PTX for all others.
  set(architectures 75 80-real 90-real)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  if(NOT "$ENV{CUDAARCHS}" STREQUAL "")
    set(architectures "$ENV{CUDAARCHS}")
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} PARENT_SCOPE)
endfunction()

# Returns the architectures with commas between them, and with numbers in place of "native", "all"
# and "all-major".
function(rumor_list_architectures result)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(architectures MATCHES "^(native|all|all-major)$")
    string(TOUPPER ${architectures} keyword)
    string(REPLACE "-" "_" keyword ${keyword})
    set(architectures ${CMAKE_CUDA_ARCHITECTURES_${keyword}})
  endif()
  list(JOIN architectures "," architectures)
  set(${result} "${architectures}" PARENT_SCOPE)
endfunction()
