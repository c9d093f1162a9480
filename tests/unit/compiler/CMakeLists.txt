octile_unit_test(compiler_tests ApiTest.cpp LazyKernelTest.cpp MathTest.cpp PtxasTest.cpp
  LINK octile_compiler)
