octile_dialect(alg/Alg alg)
octile_mlir_library(octile_alg alg/Alg.cpp LINK MLIRArithDialect MLIRMathDialect)

add_library(octile_formats STATIC Formats.cpp TensorView.cpp)
