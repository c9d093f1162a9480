# What `cmake --install` installs. The components `binaries` and `python` go into the wheel, and
# `development` adds the headers and what find_package(octile) needs.
include(CMakePackageConfigHelpers)

set_target_properties(octile_compiler PROPERTIES EXPORT_NAME compiler)
install(TARGETS octile_cli octile_compiler octile_runtime EXPORT octile
  RUNTIME COMPONENT binaries
  LIBRARY COMPONENT binaries
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(OCTILE_BUILD_PYTHON)
  install(TARGETS octile_python LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT python
    EXCLUDE_FROM_ALL)
endif()

install(DIRECTORY codegen/include/ runtime/include/ TYPE INCLUDE COMPONENT development)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/octile)
install(EXPORT octile FILE octileConfig.cmake NAMESPACE octile:: DESTINATION ${package_dir}
  COMPONENT development)
write_basic_package_version_file(octileConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/octileConfigVersion.cmake DESTINATION ${package_dir}
  COMPONENT development)
