# Apart from the back end, so that the simulator's tests can link it alone.
octile_mlir_library(octile_manifest_builder manifest/ManifestBuilder.cpp
  LINK octile_manifest octile_sm90)
add_subdirectory(sim)

octile_mlir_library(octile_nvvm
  nvvm/MemoryOps.cpp
  nvvm/MmaOps.cpp
  nvvm/Patterns.cpp
  nvvm/Sm90ToNvvm.cpp
  nvvm/SyncOps.cpp
  nvvm/ThreadOps.cpp
  nvvm/WgmmaOps.cpp
  LINK octile_sm89 octile_sm90 MLIRArithToLLVM MLIRArithTransforms MLIRControlFlowToLLVM
       MLIRMathToLLVM MLIRNVVMDialect MLIRSCFToControlFlow MLIRUBToLLVM)

octile_mlir_library(octile_back_end nvvm/Ptx.cpp ptxas/Ptxas.cpp ptxas/Spills.cpp
  LINK octile_nvvm MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVM
       MLIRNVVMToLLVMIRTranslation)

# The version holds a digest of all that can change generated code, so that no cache goes stale.
set(patterns dsl/*.cpp dsl/*.h dsl/*.td lowering/*.cpp lowering/*.h lowering/*.td codegen/*.cpp
             codegen/*.h runtime/Manifest* dsl/*.oct python/octile/library/*.oct lowering/*.def)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE digested CONFIGURE_DEPENDS ${patterns})
add_custom_command(OUTPUT Version.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=Version.c -DRELEASE=${PROJECT_VERSION}
          -DSALT=${LLVM_PACKAGE_VERSION} "-DSOURCES=${digested}"
          -P ${CMAKE_CURRENT_SOURCE_DIR}/api/Version.cmake
  DEPENDS ${digested} api/Version.cmake
  VERBATIM)
add_library(octile_version OBJECT Version.c)

octile_mlir_library(octile_c_api
  api/CApi.cpp
  api/CKernels.cpp
  api/COptions.cpp
  api/Compilation.cpp
  api/Explanation.cpp
  api/HostRun.cpp
  api/Job.cpp
  api/Products.cpp
  api/Recovery.cpp
  api/Tuned.cpp
  store/Cache.cpp
  store/Tuning.cpp
  LINK octile_back_end octile_frontend octile_lowering octile_manifest_builder octile_reference
       octile_sim octile_system)
target_include_directories(octile_c_api PRIVATE include)

# liboctile.so holds its own copy of LLVM and shows none of it, so it can share a process with
# another, such as Triton's. It also hides a copy of libstdc++, as LLVM needs a newer one than
# manylinux_2_34 allows.
add_library(octile_compiler SHARED api/Arc4Random.c $<TARGET_OBJECTS:octile_version>)
target_include_directories(octile_compiler INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(octile_compiler PRIVATE octile_c_api PUBLIC octile_runtime)
target_link_options(octile_compiler PRIVATE
  -static-libstdc++
  "LINKER:--undefined-glob=octile_compilation_*,--undefined-glob=octile_options_*"
  LINKER:--no-undefined,--as-needed,--icf=all,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/Exports.map
  $<$<CONFIG:Release>:-s>)
set_target_properties(octile_compiler PROPERTIES
  OUTPUT_NAME octile
  EXPORT_NAME compiler
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH $ORIGIN
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/Exports.map)
