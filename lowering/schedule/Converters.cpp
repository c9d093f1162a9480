#include "lowering/schedule/Converters.h"

#include "lowering/analysis/Operands.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {

/// Roughly what one element costs. A load is unpacked, and a division has a shared reciprocal.
static int64_t instructionsOf(Operation *op) {
  if (!op->getResult(0).getType().isF32() || isa<math::AbsFOp, arith::NegFOp>(op))
    return 0;
  if (isa<math::MathDialect>(op->getDialect()))
    return isa<math::ExpOp, math::Exp2Op>(op) ? 4 : 10;
  return isa<arith::DivFOp>(op) ? 2 : 1;
}

void measureConversions(Problem &problem) {
  Variation variation;
  Value over = problem.sum.index;
  for (auto [along, computed] : llvm::zip_equal(problem.axes, problem.computed)) {
    SetVector<Operation *> sources;
    for (Value value : computed) {
      if (problem.scales.contains(value))
        continue;
      along.computedBytes += elementBytes(value);
      sources.insert_range(sourcesOf(value, along.index, over));
    }
    for (Operation *op : sliceOf(computed.getArrayRef())) {
      bool reduces = isa<alg::ReduceOp>(op);
      int64_t grain = variation.grain(op->getResult(0), over);
      along.reducesBlocks |= reduces;
      along.instructions += reduces || grain == 1 ? instructionsOf(op) : 0;
      if (sources.contains(op))
        along.sourceBytes += elementBytes(op->getResult(0));
      else
        along.loadsMore |= isa<alg::LoadOp>(op) && grain != 0;
    }
  }
}

int64_t slabRows(const Axis &along, int64_t extent) {
  // The narrowest tile goes to two warps, since all that counts there is how soon it is ready.
  if (along.sourceBytes > 2 || extent == gpu::kSwizzleRows)
    return 4;
  bool isLight = along.sourceBytes == 1 && !along.reducesBlocks && !along.loadsMore;
  return isLight && extent % (16 * kConverterWarps) == 0 ? 16 : 8;
}

int64_t slabVector(const Axis &along) {
  // With 8, no access to shared memory has a bank conflict. With 16, a block takes fewer shuffles,
  // and fewer threads work out its scale.
  return along.reducesBlocks ? 16 : 8;
}

} // namespace octile::lowering
