cmake_minimum_required(VERSION 3.25)

include(cmake/Compiler.cmake)
project(octile VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

add_compile_options(-Wall -Wextra -Wno-unused-parameter -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -Wl,--gc-sections)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}) # TableGen's output

option(OCTILE_FUZZ "Build tests/fuzz with libFuzzer, and everything with ASan and UBSan" OFF)
if(OCTILE_FUZZ)
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
                      -fno-sanitize=vptr -gline-tables-only)
  add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
include(cmake/MLIR.cmake)

add_subdirectory(runtime)
add_subdirectory(dsl)
add_subdirectory(lowering)
add_subdirectory(codegen)
add_subdirectory(tools)
option(OCTILE_BUILD_PYTHON "Build the Python package's extension" ON)
if(OCTILE_BUILD_PYTHON)
  add_subdirectory(python/native)
endif()
include(cmake/Install.cmake)

option(OCTILE_BUILD_TESTS "Build the tests" ON)
if(OCTILE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
