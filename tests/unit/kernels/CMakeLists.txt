add_library(octile_test_tensors STATIC Tensors.cpp)
target_link_libraries(octile_test_tensors PUBLIC octile_formats octile_manifest)

# Whole kernels, through the two C APIs alone: with the two libraries beside it or in ../../lib, the
# program runs on a GPU host that has no LLVM.
octile_unit_test(kernel_tests
  BitsTest.cpp
  Build.cpp
  Cases.cpp
  ExamplesTest.cpp
  Programs.cpp
  PropertyTest.cpp
  Trial.cpp
  LINK octile_compiler octile_runtime octile_system octile_test_tensors)
set_target_properties(kernel_tests PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../../lib")
