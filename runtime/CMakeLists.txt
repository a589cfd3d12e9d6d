file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
rumor_library(runtime ${sources})

find_package(Boost CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
rumor_use_headers(rumor_runtime Boost::headers nlohmann_json::nlohmann_json)
target_link_libraries(rumor_runtime
  PUBLIC rumor::algorithms
  PRIVATE rumor::cuda rumor::proto gRPC::grpc++ OpenSSL::Crypto prometheus-cpp::pull spdlog::spdlog
    Threads::Threads)

# In a debug build, and under TSan, Abseil's headers pick other symbols than its packaged library has.
set_source_files_properties(grpc/stream.cpp PROPERTIES COMPILE_OPTIONS -DNDEBUG)
if(RUMOR_SANITIZE STREQUAL thread)
  set_property(SOURCE grpc/stream.cpp APPEND PROPERTY COMPILE_OPTIONS -U__SANITIZE_THREAD__ -U__has_feature -w)
endif()
rumor_unite(rumor_runtime)
