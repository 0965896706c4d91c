# `cmake --install`, the CMake package and the CPack archive.
include(CMakePackageConfigHelpers)

# The program finds its libraries in its own prefix, and otherwise where it was built.
set_target_properties(baton PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                      INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};${CMAKE_INSTALL_RPATH}")
install(TARGETS baton)
install(PROGRAMS launch/baton.sbatch TYPE BIN)
install(DIRECTORY configs docs DESTINATION ${CMAKE_INSTALL_DATADIR}/baton)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md DESTINATION ${CMAKE_INSTALL_DATADIR}/baton)
install(DIRECTORY base data dist kernels launch model trainer
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/baton
        FILES_MATCHING PATTERN *.h PATTERN env EXCLUDE PATTERN package EXCLUDE)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Baton)
install(EXPORT Baton NAMESPACE Baton:: FILE BatonTargets.cmake DESTINATION ${package_directory})
file(CONFIGURE OUTPUT BatonConfig.cmake @ONLY CONTENT [[
enable_language(C)
set(BATON_ONEDNN @BATON_ONEDNN@)
set(BATON_PARQUET @BATON_PARQUET@)
set(BATON_COMPRESSION @BATON_COMPRESSION@)
include(${CMAKE_CURRENT_LIST_DIR}/libraries.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/BatonTargets.cmake)
]])
write_basic_package_version_file(BatonConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES launch/package/libraries.cmake ${PROJECT_BINARY_DIR}/BatonConfig.cmake
        ${PROJECT_BINARY_DIR}/BatonConfigVersion.cmake DESTINATION ${package_directory})

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME baton)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
