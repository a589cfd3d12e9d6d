# Installs the files that find_package(rumor) reads.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rumor)
# find_package would also look beside the build's bin/ on the PATH, where the files do not work.
set(generated ${PROJECT_BINARY_DIR}/to_install)

configure_package_config_file(cmake/rumorConfig.cmake.in ${generated}/rumorConfig.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${generated}/rumorConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)

install(EXPORT rumor NAMESPACE rumor:: FILE rumorTargets.cmake DESTINATION ${package_dir})
install(FILES
  ${generated}/rumorConfig.cmake
  ${generated}/rumorConfigVersion.cmake
  cmake/LinkedPackages.cmake
  DESTINATION ${package_dir})
