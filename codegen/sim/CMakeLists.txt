# The machine is free of MLIR, so that it gets the build type's full optimisation.
add_library(octile_sim_machine STATIC
  machine/Arithmetic.cpp
  machine/Banks.cpp
  machine/Clock.cpp
  machine/Cluster.cpp
  machine/Copies.cpp
  machine/Execute.cpp
  machine/Flags.cpp
  machine/GlobalMemory.cpp
  machine/Launcher.cpp
  machine/Limits.cpp
  machine/Mbarriers.cpp
  machine/Products.cpp
  machine/SharedMemory.cpp
  machine/TensorCore.cpp
  machine/ThreadBarrier.cpp
  machine/Tma.cpp
  machine/Transfer.cpp
  machine/Warp.cpp
  machine/WarpMma.cpp)
target_link_libraries(octile_sim_machine PUBLIC octile_formats octile_manifest)
target_compile_options(octile_sim_machine PRIVATE -fno-math-errno)
target_precompile_headers(octile_sim_machine PRIVATE
  <algorithm> <cmath> <deque> <functional> <map> <random> <span> <string> <variant> <vector>)
# A kernel's own arithmetic must round step by step. A wgmma's products are exact, fused or not.
set_source_files_properties(machine/Arithmetic.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(machine/Products.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)

octile_mlir_library(octile_sim
  Assembler.cpp
  Decode.cpp
  DecodeArithmetic.cpp
  DecodeSm89.cpp
  DecodeSm90.cpp
  DecodeThread.cpp
  Simulator.cpp
  LINK octile_sim_machine octile_sm89 octile_sm90)
