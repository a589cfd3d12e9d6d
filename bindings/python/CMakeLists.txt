# Under pip, from Python 3.12 on, the last component makes the extension use the stable ABI.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The build tree holds a package that can be imported: the extension, its stub, and links to the rest.
set(package ${PROJECT_BINARY_DIR}/python/rumor)
file(MAKE_DIRECTORY ${package})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/rumor rumor/*.py rumor/py.typed)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rumor/${source} ${package}/${source} SYMBOLIC)
endforeach()

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN rumor arrays.cpp custom_codec.cpp
  gossip_support.cpp group.cpp process_exit.cpp standalone_codec.cpp module.cpp ../common/model_tracker.cpp)
rumor_unite(_core)
rumor_keep_rpath(_core)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(_core PRIVATE RUMOR_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE rumor::runtime)
# The gRPC or protobuf of another module must never bind to our copies of their templates.
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

nanobind_add_stub(python_package MODULE _core OUTPUT ${package}/_core.pyi PYTHON_PATH ${package} DEPENDS _core)
add_dependencies(product python_package)

# What a wheel adds to the Python sources.
install(TARGETS _core LIBRARY DESTINATION rumor COMPONENT wheel EXCLUDE_FROM_ALL)
install(FILES ${package}/_core.pyi DESTINATION rumor COMPONENT wheel EXCLUDE_FROM_ALL)
if(RUMOR_CLI)
  install(TARGETS rumor RUNTIME DESTINATION rumor/bin COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
