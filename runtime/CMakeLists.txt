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
  head_start.cpp
  joining.cpp
  launchers.cpp
  link.cpp
  log.cpp
  mesh.cpp
  metrics.cpp
  peer.cpp
  peer_state.cpp
  ports.cpp
  rendezvous.cpp
  session.cpp
  sim_links.cpp
  sim_network.cpp
  simulation.cpp
  stand_in.cpp
  status.cpp
  switchboard.cpp
  token.cpp
  transport.cpp
  vitals.cpp
  wire.cpp)

find_package(Boost CONFIG REQUIRED)
rumor_use_headers(rumor_runtime Boost::headers)
target_link_libraries(rumor_runtime
  PUBLIC rumor::algorithms
  PRIVATE rumor::cuda rumor::proto gRPC::grpc++ OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog
    Threads::Threads)

# In a debug build, and under TSan, Abseil's headers pick other symbols than its packaged library has.
set_source_files_properties(transport.cpp PROPERTIES COMPILE_OPTIONS -DNDEBUG)
if(RUMOR_SANITIZE STREQUAL thread)
  set_property(SOURCE transport.cpp APPEND PROPERTY COMPILE_OPTIONS -U__SANITIZE_THREAD__ -U__has_feature -w)
endif()
rumor_unite(rumor_runtime)
