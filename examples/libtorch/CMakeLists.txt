# A project of its own, built against an installed Rumor. See docs/reference/cpp.md.
cmake_minimum_required(VERSION 3.25)
project(rumor_example LANGUAGES C CXX)

find_package(rumor REQUIRED)

add_executable(regression regression.cpp)
target_link_libraries(regression PRIVATE rumor::torch)
