octile_dialect(alg/Alg alg)
octile_mlir_library(octile_alg alg/Alg.cpp LINK MLIRArithDialect MLIRMathDialect)

add_library(octile_formats STATIC kernel/Formats.cpp kernel/TensorView.cpp)

add_library(octile_kernel STATIC kernel/Kernel.cpp)
target_include_directories(octile_kernel SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(octile_kernel PUBLIC octile_formats LLVMSupport)

file(GLOB library CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/octile/library/*.oct)
set(embedded ${CMAKE_CURRENT_SOURCE_DIR}/compose/builtins.oct ${library})
add_custom_command(OUTPUT Embedded.cpp
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=Embedded.cpp "-DSOURCES=${embedded}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/compose/Embed.cmake
  DEPENDS ${embedded} compose/Embed.cmake
  VERBATIM)

file(GLOB frontend_sources CONFIGURE_DEPENDS *.cpp syntax/*.cpp compose/*.cpp check/*.cpp expand/*.cpp)
octile_mlir_library(octile_frontend ${frontend_sources} alg/AlgBuilder.cpp kernel/Error.cpp Embedded.cpp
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
