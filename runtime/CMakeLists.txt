find_package(nlohmann_json 3.11 REQUIRED)

# The manifest and the plan: host code with no driver, shared with the compiler and the simulator.
add_library(octile_manifest STATIC
  Json.cpp
  Layout.cpp
  ManifestJson.cpp
  ManifestVerifier.cpp
  Plan.cpp
  Sizes.cpp)
target_include_directories(octile_manifest PUBLIC include)
target_link_libraries(octile_manifest PUBLIC nlohmann_json::nlohmann_json)
# JSON is read once per kernel, and optimising it would triple this library's build time.
set_source_files_properties(Json.cpp ManifestJson.cpp ManifestVerifier.cpp PROPERTIES COMPILE_OPTIONS -O0)
