#include "lowering/analysis/Settled.h"

#include "lowering/dialects/tile/Tile.h"

using namespace mlir;

namespace octile::lowering {

static bool isRead(Operation *op) { return isa<alg::LoadOp, tile::FetchOp, tile::PreloadOp>(op); }

static alg::LaunchOp launchBefore(alg::LaunchOp launch) {
  Operation *op = launch->getPrevNode();
  while (op && !isa<alg::LaunchOp>(op))
    op = op->getPrevNode();
  return cast_if_present<alg::LaunchOp>(op);
}

static bool writes(alg::LaunchOp launch, Value tensor) {
  return llvm::any_of(tensor.getUsers(),
                      [&](Operation *user) { return !isRead(user) && launch->isAncestor(user); });
}

bool readsOnlySettled(Operation *op) {
  alg::LaunchOp previous = launchBefore(op->getParentOfType<alg::LaunchOp>());
  WalkResult result = op->walk([&](Operation *inner) {
    for (Value operand : inner->getOperands())
      if (isa<alg::TensorType>(operand.getType()) &&
          (!isRead(inner) || !previous || writes(previous, operand)))
        return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return !result.wasInterrupted();
}

} // namespace octile::lowering
