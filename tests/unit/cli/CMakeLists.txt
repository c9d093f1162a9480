octile_unit_test(cli_tests ArgumentsTest.cpp TensorFileTest.cpp WorkloadTest.cpp
  LINK octile_cli_support)
