# What the two commands share: the shapes, and the files of their timings.
add_library(octile_timings STATIC Shape.cpp Timings.cpp)
target_link_libraries(octile_timings PUBLIC octile_system)

# It reaches the compiler only through the C API, so it runs wherever the two libraries do.
add_executable(octile-gather
  gather/Arena.cpp
  gather/Compiler.cpp
  gather/Draw.cpp
  gather/Lineup.cpp
  gather/Main.cpp
  gather/Options.cpp
  gather/Racetrack.cpp)
target_link_libraries(octile-gather PRIVATE octile_cli_gpu octile_compiler octile_timings)
target_compile_options(octile-gather PRIVATE -O1)
set_target_properties(octile-gather PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../lib")

# The fitter calls the cost model itself, so it is built from the compiler's parts.
octile_mlir_library(octile_fitter
  fitter/Dataset.cpp
  fitter/Fit.cpp
  fitter/LeastSquares.cpp
  fitter/Reports.cpp
  fitter/Score.cpp
  fitter/Table.cpp
  LINK octile_frontend octile_lowering octile_timings)

add_executable(octile-fit fitter/Main.cpp)
target_link_libraries(octile-fit PRIVATE octile_fitter)
octile_use_mlir(octile-fit)
