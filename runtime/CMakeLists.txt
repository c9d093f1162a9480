find_package(nlohmann_json 3.11 REQUIRED)

# The manifest and the plan: host code with no driver, shared with the compiler and the simulator.
add_library(octile_manifest STATIC
  Json.cpp
  Layout.cpp
  ManifestJson.cpp
  ManifestVerifier.cpp
  Overlap.cpp Plan.cpp
  Sizes.cpp)
target_include_directories(octile_manifest PUBLIC include)
target_link_libraries(octile_manifest PUBLIC nlohmann_json::nlohmann_json)

# The driver and the file system, which the `octile` command also uses directly.
add_library(octile_system STATIC Device.cpp Driver.cpp Files.cpp)
target_include_directories(octile_system PUBLIC include)
target_link_libraries(octile_system PUBLIC ${CMAKE_DL_LIBS})

add_library(octile_runtime SHARED
  Artifact.cpp CApi.cpp Call.cpp Grid.cpp Kernel.cpp MapCache.cpp Module.cpp)
target_include_directories(octile_runtime PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(octile_runtime PRIVATE octile_manifest octile_system)
target_link_options(octile_runtime PRIVATE
  -Wl,--no-undefined -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_target_properties(octile_runtime PROPERTIES EXPORT_NAME runtime)

# JSON is read once per kernel, and optimising it would triple the build time of this folder.
set_source_files_properties(Artifact.cpp Json.cpp ManifestJson.cpp ManifestVerifier.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
