# Someone who runs `pip install` sees only this output, so say how to get what is missing.
find_path(GRPC_HEADERS grpcpp/grpcpp.h)
find_path(HIGHWAY_HEADERS hwy/highway.h)
if(NOT GRPC_HEADERS OR NOT HIGHWAY_HEADERS)
  file(STRINGS ${PROJECT_SOURCE_DIR}/scripts/debian-engine.txt packages REGEX "^[a-z]")
  list(JOIN packages " " packages)
  message(FATAL_ERROR "Building Rumor needs gRPC, Highway and a few more libraries. On Debian:\n"
    "  sudo apt-get install ${packages}\n")
endif()
