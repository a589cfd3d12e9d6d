file(GLOB codecs CONFIGURE_DEPENDS codecs/*.cpp)
set(simd cpu/dense_loops.cpp cpu/grid_round.cpp cpu/kernels.cpp cpu/sparse_loops.cpp)

rumor_library(core
  ${codecs}
  ${simd}
  bytes.cpp
  checksum.cpp
  codec.cpp
  codec_spec.cpp
  compression.cpp
  cpu/backend.cpp
  cpu/live_weights.cpp
  cpu/strided.cpp
  cpu/sweep.cpp
  dtype.cpp
  invariant.cpp
  layout.cpp
  pieces.cpp
  schedule.cpp
  segment.cpp
  text.cpp
  thread_pool.cpp)

# Highway compiles a file by including it once a target.
set_source_files_properties(${simd} checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
rumor_unite(rumor_core)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(rumor_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(rumor_core PRIVATE hwy::hwy Threads::Threads)
# These let the compiler vectorize selects and roundings. They change no result.
target_compile_options(rumor_core PRIVATE -fno-trapping-math -fno-math-errno)
