set(generated ${CMAKE_CURRENT_BINARY_DIR}/wire.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/wire.pb.h)
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/wire.proto
  DEPENDS wire.proto)

rumor_library(proto ${generated})
target_include_directories(rumor_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(rumor_proto PUBLIC protobuf::libprotobuf)
