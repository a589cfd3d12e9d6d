file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated)
foreach(schema ${schemas})
  cmake_path(GET schema STEM stem)
  list(APPEND generated ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb.h)
endforeach()
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${PROJECT_BINARY_DIR} ${schemas}
  DEPENDS ${schemas})

rumor_library(proto ${generated})
target_include_directories(rumor_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}>)
target_link_libraries(rumor_proto PUBLIC protobuf::libprotobuf)
rumor_optimize_lightly(rumor_proto)
