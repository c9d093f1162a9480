find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind 3 REQUIRED CONFIG HINTS ${PROJECT_SOURCE_DIR}/.toolchain/wheels/nanobind/cmake)

# nanobind's own code comes from the package nanobind-backend, which lets the extension keep to the
# stable ABI of Python 3.10.
nanobind_add_module(octile_python BACKEND_MODULE nanobind_backend NOMINSIZE NB_SUPPRESS_WARNINGS
  BoundLaunch.cpp Compiler.cpp Kernel.cpp Launcher.cpp Module.cpp Table.cpp Tapes.cpp Tensors.cpp)
# A launch makes about a hundred short calls into Python, and each would take a jump more.
target_compile_options(octile_python PRIVATE -fno-plt)
target_link_libraries(octile_python PRIVATE octile_compiler octile_manifest)
set_target_properties(octile_python PROPERTIES
  OUTPUT_NAME _native
  SUFFIX .abi3.so
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN)
