find_package(benchmark CONFIG REQUIRED)

add_executable(round_benchmark round_benchmark.cpp)
target_link_libraries(round_benchmark PRIVATE rumor::runtime torch benchmark::benchmark)

add_executable(large_tensor large_tensor.cpp)
target_link_libraries(large_tensor PRIVATE rumor::runtime)
