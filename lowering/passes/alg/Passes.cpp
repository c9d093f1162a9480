#include "lowering/passes/alg/Passes.h"

namespace octile::lowering {

void addLaunchPasses(mlir::OpPassManager &kernel, const Options &options) {
  kernel.addPass(createWidenScatters());
  kernel.addPass(createRebaseBlocks());
  kernel.addPass(createSortMatmuls({options.batchInvariant}));
  kernel.addPass(createSortReductions({options.batchInvariant}));
  kernel.addPass(createGatherRepeats());
  kernel.addPass(createFactorScales());
  kernel.addPass(createStrideOperands());
  kernel.addPass(createMergeSums());
  kernel.addPass(createPadEdges());
  kernel.addPass(createIsolateContractions());
  kernel.addPass(createCoverScatters());
  kernel.addPass(createInlineTables());
  kernel.addPass(createSplitScans({options.batchInvariant}));
  kernel.addPass(createPinCompared());
  kernel.addPass(createStoreMatmuls({options.smCount, options.bandwidth, options.batchInvariant}));
  kernel.addPass(createSplitRanges());
  kernel.addPass(createInsertWorkspaces({options.batchInvariant}));
  kernel.addPass(createNarrowWorkspaces());
  kernel.addPass(createGroupLaunches());
  kernel.addPass(createFuseOperands(
      {options.smCount, options.bandwidth, options.batchInvariant, options.dependentLaunch}));
  kernel.addPass(createDropClears());
  kernel.addPass(createUnrollFolds());
  kernel.addPass(createGuardLoads());
  kernel.addPass(createFuseLaunches());
  kernel.addPass(createKeepOldValues());
}

mlir::OwningOpRef<alg::KernelOp> withLaunches(alg::KernelOp kernel, const Options &options) {
  mlir::OwningOpRef<alg::KernelOp> copy = kernel.clone();
  mlir::PassManager manager(kernel.getContext(), alg::KernelOp::getOperationName());
  manager.enableVerifier(false);
  addLaunchPasses(manager, options);
  return succeeded(manager.run(*copy)) ? std::move(copy) : nullptr;
}

} // namespace octile::lowering
