#include "lowering/passes/alg/Passes.h"

namespace octile::lowering {

void addLaunchPasses(mlir::OpPassManager &kernel) {
  kernel.addPass(createWidenScatters());
  kernel.addPass(createRebaseBlocks());
  kernel.addPass(createFactorScales());
  kernel.addPass(createPadEdges());
  kernel.addPass(createIsolateContractions());
  kernel.addPass(createInsertWorkspaces());
  kernel.addPass(createGroupLaunches());
}

} // namespace octile::lowering
