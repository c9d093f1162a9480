octile_dialect(alg/Alg alg)
octile_mlir_library(octile_alg alg/Alg.cpp LINK MLIRArithDialect MLIRMathDialect)

add_library(octile_formats STATIC Formats.cpp TensorView.cpp)

octile_mlir_library(octile_frontend
  syntax/Lexer.cpp
  syntax/Parser.cpp
  check/Algebra.cpp
  check/Body.cpp
  check/Checker.cpp
  check/Expander.cpp
  check/Extents.cpp
  check/Functions.cpp
  check/Graph.cpp
  check/Points.cpp
  check/Scope.cpp
  check/Specialize.cpp
  check/Substitute.cpp
  AlgBuilder.cpp
  Diagnostics.cpp
  Error.cpp
  Frontend.cpp
  Kernel.cpp
  LINK octile_alg octile_formats)
