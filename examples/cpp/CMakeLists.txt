# Builds against an installed Octile:
#
#   cmake -S examples/cpp -B example -DCMAKE_PREFIX_PATH=PREFIX
#   cmake --build example
#   example/launch example/dense.json
cmake_minimum_required(VERSION 3.25)
project(launch LANGUAGES CXX)

find_package(octile 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(launch Launch.cpp)
target_compile_features(launch PRIVATE cxx_std_20)
target_link_libraries(launch PRIVATE octile::runtime CUDA::cudart)

# The kernel is compiled with the program. N and K are fixed, and M stays a run-time value.
set(spec ${CMAKE_CURRENT_SOURCE_DIR}/../dense.oct)
add_custom_command(OUTPUT dense.json
  COMMAND octile::octile compile ${spec} --size N=512,K=1024 -o dense.json
  DEPENDS ${spec} VERBATIM)
add_custom_target(dense ALL DEPENDS dense.json)
