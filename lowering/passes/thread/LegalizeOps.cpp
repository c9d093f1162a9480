// Replaces the small ops that a target lacks by others that it has. The passes before this one then
// need to know only of the large differences, such as TMA.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/target/Instructions.h"

using namespace mlir;

namespace octile::lowering {

#define GEN_PASS_DEF_LEGALIZEOPS
#include "lowering/passes/thread/Passes.h.inc"

namespace {

LogicalResult replace(Operation *op) {
  Builder builder(op);
  if (auto elect = dyn_cast<sm90::ElectOp>(op)) {
    elect.replaceAllUsesWith(Value(buildLane(builder).equals(0)));
  } else if (auto add = dyn_cast<thread::AddGlobalOp>(op)) {
    int64_t offset = 0;
    for (Value word : add.getWords()) {
      thread::AddGlobalOp::create(builder, builder(add.getAddress()) + offset, 4, word);
      offset += 4;
    }
  } else if (!isa<sm90::FenceOp>(op)) {
    // A fence can just go: there is no async proxy or cluster for it to order anything before.
    return emitError(op->getLoc()) << Target::of(op).name << " has no '" << op->getName() << "'";
  }
  op->erase();
  return success();
}

struct LegalizeOps : impl::LegalizeOpsBase<LegalizeOps> {
  void runOnOperation() override {
    const Target &target = Target::of(getOperation());
    WalkResult result = getOperation().walk(
        [&](Operation *op) { return WalkResult(canRun(target, op) ? success() : replace(op)); });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace octile::lowering
