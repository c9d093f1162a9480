# The tests that CTest runs: a GoogleTest program for each folder under unit/, the fuzzers' corpora,
# and the lit files under lit/.
find_package(GTest REQUIRED)
include(GoogleTest)

# octile_unit_test(NAME SOURCES... [MLIR] LINK LIBRARIES...): a GoogleTest program. MLIR gives it
# MLIR's headers and the precompiled one. The macro OCTILE_SOURCE_DIR is the repository's root.
function(octile_unit_test name)
  cmake_parse_arguments(arg "MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE OCTILE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  if(arg_MLIR)
    octile_use_mlir(${name})
  else()
    target_compile_options(${name} PRIVATE -O0)
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endfunction()

file(GLOB unit_tests CONFIGURE_DEPENDS unit/*/CMakeLists.txt)
foreach(list_file IN LISTS unit_tests)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(fuzz)

# A lit test builds the C++ example against an install. This target gives the linter its flags.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  add_library(octile_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/Launch.cpp)
  target_link_libraries(octile_example PRIVATE octile_runtime CUDA::cudart)
endif()

# build/bin/octile-lit runs any file or folder under lit/. CTest runs each folder as one test.
find_program(OCTILE_LIT lit REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})
configure_file(lit/lit.site.cfg.py.in lit/lit.site.cfg.py @ONLY)
configure_file(lit/octile-lit.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/octile-lit @ONLY)

file(GLOB lit_entries CONFIGURE_DEPENDS lit/*)
foreach(entry IN LISTS lit_entries)
  cmake_path(GET entry FILENAME name)
  if(IS_DIRECTORY ${entry} AND NOT name MATCHES "^(Inputs|__pycache__)$")
    add_test(NAME lit.${name} COMMAND ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/octile-lit ${entry})
  endif()
endforeach()
