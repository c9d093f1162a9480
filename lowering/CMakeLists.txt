octile_dialect(dialects/tile/Tile tile)
octile_dialect(dialects/pipe/Pipe pipe)
octile_dialect(dialects/thread/Thread thread)
octile_dialect(dialects/sm90/Sm90 sm90)
octile_dialect(dialects/sm89/Sm89 sm89)
foreach(level Alg Tile Pipe Thread)
  string(TOLOWER passes/${level} folder)
  octile_tablegen(${folder}/Passes.td ${folder}/Passes.h.inc -gen-pass-decls -name ${level})
endforeach()

octile_mlir_library(octile_tile dialects/tile/Layout.cpp dialects/tile/Tile.cpp
  LINK octile_alg MLIRSCFDialect)
octile_mlir_library(octile_pipe dialects/pipe/Pipe.cpp LINK octile_tile)
octile_mlir_library(octile_thread dialects/thread/Formats.cpp dialects/thread/Thread.cpp
  LINK octile_alg MLIRSCFDialect)
octile_mlir_library(octile_sm90 dialects/sm90/Sm90.cpp LINK octile_thread)
octile_mlir_library(octile_sm89 dialects/sm89/Sm89.cpp LINK octile_thread)

file(GLOB_RECURSE lowering_sources CONFIGURE_DEPENDS
  analysis/*.cpp passes/*.cpp schedule/*.cpp support/*.cpp)
octile_mlir_library(octile_lowering Pipeline.cpp ${lowering_sources}
  LINK octile_pipe octile_sm89 octile_sm90 MLIRAnalysis MLIRPass MLIRTransforms)
