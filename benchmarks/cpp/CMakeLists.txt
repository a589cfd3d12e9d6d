find_package(benchmark CONFIG REQUIRED)

add_executable(round_benchmark EXCLUDE_FROM_ALL round_benchmark.cpp)
target_link_libraries(round_benchmark PRIVATE rumor::runtime torch benchmark::benchmark)

add_executable(turn_benchmark EXCLUDE_FROM_ALL turn_benchmark.cpp)
target_link_libraries(turn_benchmark PRIVATE rumor::core benchmark::benchmark)

add_executable(link_benchmark EXCLUDE_FROM_ALL link_benchmark.cpp)
target_link_libraries(link_benchmark PRIVATE rumor::runtime rumor::proto)

add_executable(large_tensor EXCLUDE_FROM_ALL large_tensor.cpp)
target_link_libraries(large_tensor PRIVATE rumor::runtime)
