#include "lowering/analysis/Settled.h"

#include "lowering/dialects/tile/Tile.h"
#include "lowering/support/Grids.h"

using namespace mlir;

namespace octile::lowering {

static bool isRead(Operation *op) { return isa<alg::LoadOp, tile::FetchOp, tile::PreloadOp>(op); }

/// The launches that share the grid before that of `launch`.
static SmallVector<Operation *> gridBefore(alg::LaunchOp launch) {
  SmallVector<Operation *> previous;
  SmallVector<Operation *> present;
  for (alg::LaunchOp other : launch->getBlock()->getOps<alg::LaunchOp>()) {
    if (!isJoined(other))
      previous = std::exchange(present, {});
    if (other == launch)
      break;
    present.push_back(other);
  }
  return previous;
}

static bool writes(ArrayRef<Operation *> grid, Value tensor) {
  return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
    return !isRead(user) && llvm::is_contained(grid, user->getParentOfType<alg::LaunchOp>());
  });
}

bool readsOnlySettled(Operation *op) {
  SmallVector<Operation *> previous = gridBefore(op->getParentOfType<alg::LaunchOp>());
  WalkResult result = op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (isa<alg::TensorType>(operand.getType()) &&
          (!isRead(inner) || previous.empty() || writes(previous, operand)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return !result.wasInterrupted();
}

} // namespace octile::lowering
