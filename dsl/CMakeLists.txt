octile_dialect(alg/Alg alg)
octile_mlir_library(octile_alg alg/Alg.cpp LINK MLIRArithDialect MLIRMathDialect)

add_library(octile_formats STATIC Formats.cpp TensorView.cpp)

add_library(octile_kernel STATIC Kernel.cpp)
target_include_directories(octile_kernel SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(octile_kernel PUBLIC octile_formats LLVMSupport)

octile_mlir_library(octile_frontend
  syntax/Lexer.cpp
  syntax/Parser.cpp
  check/Algebra.cpp
  check/Body.cpp
  check/Checker.cpp
  check/Coverage.cpp
  check/Escapes.cpp
  check/Expander.cpp
  check/Extents.cpp
  check/Functions.cpp
  check/Graph.cpp
  check/Points.cpp
  check/Scope.cpp
  check/Specialize.cpp
  check/Substitute.cpp
  compose/Compose.cpp
  compose/Context.cpp
  compose/Operands.cpp
  compose/SharedIndices.cpp
  compose/Work.cpp
  AlgBuilder.cpp
  Diagnostics.cpp
  Error.cpp
  Frontend.cpp
  LINK octile_alg octile_kernel)

# The reference does its work in its own loops, so unlike the code above it is fully optimised.
find_package(Threads REQUIRED)
add_library(octile_reference STATIC
  reference/Block.cpp
  reference/Bounded.cpp
  reference/Check.cpp
  reference/Evaluator.cpp
  reference/Expressions.cpp
  reference/Multiply.cpp
  reference/Plan.cpp
  reference/RandomIntegers.cpp
  reference/RandomNumbers.cpp
  reference/Reduce.cpp
  reference/Scatter.cpp
  reference/Stores.cpp)
target_link_libraries(octile_reference PUBLIC octile_kernel Threads::Threads)
