# Named as the real driver is. A program that links it, or has its folder on LD_LIBRARY_PATH, gets it
# when the runtime opens libcuda.so.1.
add_library(octile_mock_driver SHARED MockDriver.cpp)
target_include_directories(octile_mock_driver PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
target_compile_options(octile_mock_driver PRIVATE -O0)
set_target_properties(octile_mock_driver PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock)

octile_unit_test(runtime_tests
  DriverAbiTest.cpp LaunchTest.cpp OverlapTest.cpp PlanTest.cpp StorageTest.cpp
  StoredKernelTest.cpp
  LINK octile_manifest octile_mock_driver octile_runtime octile_system)

find_path(OCTILE_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(OCTILE_CUDA_INCLUDE_DIR)
  target_include_directories(runtime_tests SYSTEM PRIVATE ${OCTILE_CUDA_INCLUDE_DIR})
  target_compile_definitions(runtime_tests PRIVATE OCTILE_HAS_CUDA_H)
endif()
