#include "lowering/passes/alg/Passes.h"

namespace octile::lowering {

void addLaunchPasses(mlir::OpPassManager &kernel, const Options &options) {
  kernel.addPass(createWidenScatters());
  kernel.addPass(createRebaseBlocks());
  kernel.addPass(createFactorScales());
  kernel.addPass(createStrideOperands());
  kernel.addPass(createMergeSums());
  kernel.addPass(createPadEdges());
  kernel.addPass(createIsolateContractions());
  kernel.addPass(createStoreMatmuls({options.smCount, options.bandwidth, options.batchInvariant}));
  kernel.addPass(createSplitRanges());
  kernel.addPass(createInsertWorkspaces());
  kernel.addPass(createGroupLaunches());
  kernel.addPass(createFuseLaunches());
  kernel.addPass(createKeepOldValues());
}

} // namespace octile::lowering
