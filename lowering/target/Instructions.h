// Which ops of the lowest level a target can run.

#pragma once

#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/target/Target.h"

namespace octile::lowering {

inline bool canRun(const Target &target, mlir::Operation *op) {
  using namespace sm90;
  using mlir::dyn_cast;
  using mlir::isa;
  if (auto arrive = dyn_cast<BarrierArriveOp>(op))
    return (target.hasClusters || !arrive.getRank()) && (target.hasTma || !arrive.getExpect());
  if (auto special = dyn_cast<SpecialOp>(op))
    return target.hasClusters || special.getKind() != Special::Rank;
  if (auto add = dyn_cast<AddGlobalOp>(op))
    return target.hasVectorAtomics || add.getWords().size() == 1;
  if (isa<TmaLoadOp, TmaStoreOp, TmaCommitOp, TmaWaitOp, TmaPrefetchOp, StoreMatrixOp, FenceOp>(op))
    return target.hasTma;
  if (isa<WgmmaSeedOp, WgmmaFenceOp, WgmmaOp, WgmmaCommitOp, WgmmaWaitOp, WgmmaReadOp>(op))
    return target.hasWgmma;
  if (isa<ClusterArriveOp, ClusterWaitOp, StoreRemoteOp>(op))
    return target.hasClusters;
  if (isa<GridWaitOp, GridReleaseOp>(op))
    return target.hasDependentLaunch;
  if (isa<ElectOp>(op))
    return target.hasElect;
  return target.movesRegisters || !isa<SetRegistersOp>(op);
}

} // namespace octile::lowering
