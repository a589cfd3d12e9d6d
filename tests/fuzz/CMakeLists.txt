add_library(fuzz_targets STATIC checkpoints.cpp frames.cpp payloads.cpp ${PROJECT_SOURCE_DIR}/daemon/checkpoints.cpp)
target_link_libraries(fuzz_targets PUBLIC test_support rumor::proto)

# Only the fuzz preset can link these. Elsewhere they give clang-tidy its flags.
foreach(name checkpoints frames payloads)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL entry.cpp)
  target_compile_definitions(fuzz_${name} PRIVATE RUMOR_FUZZ_TARGET=fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fuzz_targets)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
