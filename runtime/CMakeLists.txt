rumor_library(runtime
  archive.cpp
  certificates.cpp
  command.cpp
  control.cpp
  discovery.cpp
  engine.cpp
  event_loop.cpp
  exchange.cpp
  files.cpp
  framing.cpp
  handshake.cpp
  joining.cpp
  launchers.cpp
  link.cpp
  log.cpp
  mesh.cpp
  peer.cpp
  peer_state.cpp
  ports.cpp
  rendezvous.cpp
  session.cpp
  sim_links.cpp
  sim_network.cpp
  simulation.cpp
  status.cpp
  switchboard.cpp
  token.cpp
  transport.cpp
  wire.cpp)

find_package(Boost CONFIG REQUIRED)
rumor_use_headers(rumor_runtime Boost::headers)
target_link_libraries(rumor_runtime
  PUBLIC rumor::algorithms
  PRIVATE rumor::cuda rumor::proto gRPC::grpc++ OpenSSL::Crypto spdlog::spdlog Threads::Threads)

# Abseil's headers pick other symbols under these two macros than its packaged library has.
set_source_files_properties(transport.cpp PROPERTIES COMPILE_OPTIONS "-DNDEBUG;-U__SANITIZE_THREAD__")
rumor_unite(rumor_runtime)
