octile_unit_test(dsl_test
  AlgebraTest.cpp
  BoundsTest.cpp
  FormatsTest.cpp
  RandomTest.cpp
  ReferenceTest.cpp
  Support.cpp
  TextTest.cpp
  MLIR LINK octile_frontend octile_reference)
