octile_unit_test(compiler_tests ApiTest.cpp MathTest.cpp PtxasTest.cpp LINK octile_compiler)
