# Installs the library so that find_package(worldfork) gives worldfork::worldfork.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/worldfork)

install(TARGETS worldfork EXPORT worldfork-targets)
install(DIRECTORY include/worldfork TYPE INCLUDE)
install(EXPORT worldfork-targets NAMESPACE worldfork:: DESTINATION ${package_folder})

configure_package_config_file(cpp/cmake/worldfork-config.cmake.in worldfork-config.cmake
                              INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(worldfork-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/worldfork-config.cmake
              ${PROJECT_BINARY_DIR}/worldfork-config-version.cmake
        DESTINATION ${package_folder})
