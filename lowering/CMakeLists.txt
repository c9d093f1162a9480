octile_dialect(tile/Tile tile)
octile_dialect(pipe/Pipe pipe)
octile_dialect(sm90/Sm90 sm90)
octile_tablegen(passes/Passes.td passes/Passes.h.inc -gen-pass-decls -name Lowering)

octile_mlir_library(octile_tile tile/Layout.cpp tile/Tile.cpp LINK octile_alg MLIRSCFDialect)
octile_mlir_library(octile_pipe pipe/Pipe.cpp LINK octile_tile)
octile_mlir_library(octile_sm90 sm90/Formats.cpp sm90/Sm90.cpp LINK octile_alg MLIRSCFDialect)
add_subdirectory(sim)

file(GLOB lowering_sources CONFIGURE_DEPENDS
  analysis/*.cpp passes/*.cpp schedule/*.cpp support/*.cpp threads/*.cpp tiling/*.cpp)
octile_mlir_library(octile_lowering Pipeline.cpp ${lowering_sources}
  LINK octile_pipe octile_sm90 MLIRAnalysis MLIRPass MLIRTransforms)
