octile_dialect(sm90/Sm90 sm90)
octile_mlir_library(octile_sm90 sm90/Formats.cpp sm90/Sm90.cpp LINK octile_alg MLIRSCFDialect)
