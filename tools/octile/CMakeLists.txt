# The parts of the command that call neither library, apart so that unit tests can link them.
add_library(octile_cli_support STATIC
  Arguments.cpp
  Progress.cpp
  Safetensors.cpp
  TensorFile.cpp
  Workload.cpp)
target_include_directories(octile_cli_support PUBLIC ${PROJECT_SOURCE_DIR}/codegen/include)
target_link_libraries(octile_cli_support PUBLIC octile_formats octile_manifest octile_system)

# Device memory and timing, which octile-gather uses too.
add_library(octile_cli_gpu STATIC Gpu.cpp Stopwatch.cpp)
target_link_libraries(octile_cli_gpu PUBLIC octile_cli_support octile_runtime)

add_executable(octile_cli
  Bench.cpp
  Compilation.cpp
  Compile.cpp
  Experiment.cpp
  Main.cpp
  Output.cpp
  Run.cpp
  Timing.cpp
  Tune.cpp)
target_link_libraries(octile_cli PRIVATE octile_cli_gpu octile_compiler)

# The libraries are found in the library folder of the same tree, built or installed.
set_target_properties(octile_cli PROPERTIES
  OUTPUT_NAME octile
  EXPORT_NAME octile
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

# The time goes to the two libraries, so optimising most of the command would only slow the build.
target_compile_options(octile_cli PRIVATE -O0)
set_source_files_properties(Arguments.cpp Safetensors.cpp PROPERTIES COMPILE_OPTIONS -O0)
