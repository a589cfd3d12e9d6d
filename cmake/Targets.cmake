# One folder's library: rumor_NAME here, rumor::NAME to users. Its public headers are in the
# folder's include/; all others are included by their path from the root.
function(rumor_library name)
  add_library(rumor_${name} STATIC ${ARGN})
  add_library(rumor::${name} ALIAS rumor_${name})
  set_target_properties(rumor_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(rumor_${name} PUBLIC cxx_std_20)
  target_include_directories(rumor_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(rumor_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
  install(TARGETS rumor_${name} EXPORT rumor)
  add_dependencies(product rumor_${name})
endfunction()

# Gives a binary the RPATH that it will have once installed. CMake would otherwise reserve room for
# that with an empty entry, which makes the loader search the current directory.
function(rumor_keep_rpath target)
  set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# A command that users run.
function(rumor_command name)
  add_executable(${name} ${ARGN})
  rumor_optimize_lightly(${name})
  rumor_keep_rpath(${name})
  target_compile_definitions(${name} PRIVATE RUMOR_VERSION="${PROJECT_VERSION}")
  install(TARGETS ${name})
  add_dependencies(product ${name})
endfunction()

# Links header-only packages, which users of the installed libraries need not have.
function(rumor_use_headers target)
  foreach(package ${ARGN})
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:${package}>)
  endforeach()
endfunction()

# Turns on unity builds, for targets whose files spend most of their compile time on the same
# headers.
function(rumor_unite)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ${RUMOR_UNITY} UNITY_BUILD_BATCH_SIZE 22)
endfunction()

# For code that only calls others' heavy templates. Optimizing it fully costs more time than it saves.
function(rumor_optimize_lightly target)
  if(NOT RUMOR_SANITIZE)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()
