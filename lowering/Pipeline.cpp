#include "lowering/Pipeline.h"

#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/pipe/Passes.h"
#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/tile/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace octile::lowering {
namespace generated {
#define GEN_PASS_REGISTRATION
#include "lowering/passes/alg/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "lowering/passes/tile/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "lowering/passes/pipe/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "lowering/passes/thread/Passes.h.inc"
} // namespace generated

void registerDialects(DialectRegistry &registry) {
  registry.insert<alg::AlgDialect, tile::TileDialect, pipe::PipeDialect, sm89::Sm89Dialect,
                  sm90::Sm90Dialect, thread::ThreadDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect>();
}

void registerPasses() {
  generated::registerAlgPasses();
  generated::registerTilePasses();
  generated::registerPipePasses();
  generated::registerThreadPasses();
}

void buildPipeline(OpPassManager &manager, Level level, const Options &options) {
  if (level == Level::Alg)
    return;
  OpPassManager &kernel = manager.nest<alg::KernelOp>();
  kernel.addPass(createHintConditions());
  addLaunchPasses(kernel, options);
  kernel.addPass(createAllowInPlace());
  kernel.addPass(createResolveSchedule(
      {options.smCount, options.bandwidth, options.batchInvariant, options.dependentLaunch}));

  kernel.addPass(createTileKernel());
  kernel.addPass(createPlaceScales());
  kernel.addPass(createSplitReduction());
  kernel.addPass(createInsertPromotion());
  kernel.addPass(createSpreadRemainder());
  kernel.addPass(createPreloadInputs());
  kernel.addPass(createAssignLayouts());
  kernel.addPass(createStageOutputs());
  kernel.addPass(createFormClusters());
  kernel.addPass(createLowerTileOrder());
  kernel.addPass(createShareLastWave());
  kernel.addPass(createCSEPass());
  if (level == Level::Tile)
    return;

  kernel.addPass(createSplitRoles());
  kernel.addPass(createSkipIdleRows());
  kernel.addPass(createPipelineSteps());
  kernel.addPass(createCSEPass());
  if (level == Level::Pipe)
    return;

  kernel.addPass(createOrderLaunches());
  kernel.addPass(createHoistReciprocals());
  kernel.addPass(createExpandMath());
  kernel.addPass(createLowerGroupTables());
  kernel.addPass(createLowerCopies());
  kernel.addPass(createLowerTransfers());
  kernel.addPass(createDistribute());
  kernel.addPass(createLowerRings());
  kernel.addPass(createLowerRoles());
  kernel.addPass(createLegalizeOps());
  kernel.addPass(createJoinLaunches());
  kernel.addPass(createAllocateShared());
  kernel.addPass(createOutlineLaunches());
}

} // namespace octile::lowering
