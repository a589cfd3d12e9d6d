file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
rumor_library(core ${sources})

set(simd dense_loops.cpp minmax_round.cpp kernels.cpp sparse_loops.cpp turn_loops.cpp)
list(TRANSFORM simd PREPEND backend/cpu/)

# Highway compiles a file by including it once per SIMD target, so these cannot join a unity build.
set_source_files_properties(${simd} buffer/checksum.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
rumor_unite(rumor_core)

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(rumor_core SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(rumor_core PRIVATE hwy::hwy Threads::Threads)
# These let the compiler vectorize selects and roundings. They change no result.
target_compile_options(rumor_core PRIVATE -fno-trapping-math -fno-math-errno)
