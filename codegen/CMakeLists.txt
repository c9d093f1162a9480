# Apart from the back end, so that the simulator's tests can link it alone.
octile_mlir_library(octile_manifest_builder ManifestBuilder.cpp LINK octile_manifest octile_sm90)

octile_mlir_library(octile_nvvm
  nvvm/MemoryOps.cpp
  nvvm/Patterns.cpp
  nvvm/Sm90ToNvvm.cpp
  nvvm/SyncOps.cpp
  nvvm/ThreadOps.cpp
  nvvm/WgmmaOps.cpp
  LINK octile_sm90 MLIRArithToLLVM MLIRArithTransforms MLIRControlFlowToLLVM MLIRMathToLLVM
       MLIRNVVMDialect MLIRSCFToControlFlow MLIRUBToLLVM)

octile_mlir_library(octile_back_end Ptx.cpp Ptxas.cpp Recovery.cpp
  LINK octile_nvvm MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVM
       MLIRNVVMToLLVMIRTranslation)
