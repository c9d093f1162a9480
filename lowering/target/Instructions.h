// Which ops of the lowest level a target can run.

#pragma once

#include "lowering/dialects/sm90/Sm90.h"
#include "lowering/target/Target.h"

namespace octile::lowering {

inline bool canRun(const Target &target, mlir::Operation *op) {
  if (auto add = mlir::dyn_cast<thread::AddGlobalOp>(op))
    return target.hasVectorAtomics || add.getWords().size() == 1;
  return &target == &kHopper || !mlir::isa_and_present<sm90::Sm90Dialect>(op->getDialect());
}

} // namespace octile::lowering
