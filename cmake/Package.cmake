# Installs the files that find_package(rumor) reads.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rumor)

configure_package_config_file(cmake/rumorConfig.cmake.in rumorConfig.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(rumorConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(EXPORT rumor NAMESPACE rumor:: FILE rumorTargets.cmake DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/rumorConfig.cmake
  ${PROJECT_BINARY_DIR}/rumorConfigVersion.cmake
  cmake/LinkedPackages.cmake
  DESTINATION ${package_dir})
