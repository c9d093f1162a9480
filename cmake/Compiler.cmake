# Prefers clang 22 unless the user names a compiler: with a precompiled header it builds MLIR code
# in half of GCC's time.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(OCTILE_CLANG clang-22)
  find_program(OCTILE_CLANGXX clang++-22)
  if(OCTILE_CLANG AND OCTILE_CLANGXX)
    set(CMAKE_C_COMPILER ${OCTILE_CLANG})
    set(CMAKE_CXX_COMPILER ${OCTILE_CLANGXX})
  endif()
endif()
