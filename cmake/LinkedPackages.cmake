# The packages that Rumor's static libraries link. The installed package reads this file too.
find_package(Threads REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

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

if(RUMOR_TORCH)
  find_package(Torch CONFIG REQUIRED)
endif()
