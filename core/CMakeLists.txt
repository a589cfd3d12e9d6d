rumor_library(core
  bytes.cpp
  checksum.cpp
  codec.cpp
  codecs/fp32.cpp
  codecs/minmax.cpp
  codecs/registry.cpp
  cpu/backend.cpp
  cpu/kernels.cpp
  cpu/strided.cpp
  dtype.cpp
  invariant.cpp
  layout.cpp
  schedule.cpp
  segment.cpp
  text.cpp
  thread_pool.cpp)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(rumor_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(rumor_core PRIVATE hwy::hwy Threads::Threads)
# Lets the compiler vectorize the selects in the 16-bit casts. It changes no result.
target_compile_options(rumor_core PRIVATE -fno-trapping-math)
