// Unrolls the consumers' K loop, and moves other work to where the tensor cores are busy.
//
// ptxas serialises all of a kernel's WGMMAs if one is in flight across a loop's back edge. So
// products overlap only within one unrolled body, and all of them are waited for at its end.

#include "lowering/passes/pipe/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PIPELINESTEPS
#include "lowering/passes/pipe/Passes.h.inc"

using gpu::kStep;

namespace {

Operation *waitOf(tile::IssueOp issue) { return *issue->user_begin(); }

/// Copies the body of `loop` for one k-block to the insertion point, and returns what it yields.
SmallVector<Value> copyStep(Builder &builder, scf::ForOp loop, Value position, ValueRange carried) {
  IRMapping mapping;
  mapping.map(loop.getInductionVar(), position);
  mapping.map(loop.getRegionIterArgs(), carried);
  for (Operation &op : loop.getBody()->without_terminator())
    builder.clone(op, mapping);
  return llvm::map_to_vector(loop.getYieldedValues(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

/// Peels the last k-block off the loop, and stores each finished fragment while the next product
/// runs.
void overlapEpilogue(scf::ForOp loop) {
  Builder builder(loop);
  Int last = (builder(loop.getUpperBound()) - 1).roundDown(kStep);
  builder.setInsertionPointAfter(loop);
  auto maps = llvm::to_vector(loop->getBlock()->getOps<tile::MapOp>());
  SmallVector<Value> sums = copyStep(builder, loop, last, loop.getResults());
  loop.setUpperBound(last);

  auto issues = llvm::to_vector(loop->getBlock()->getOps<tile::IssueOp>());
  for (tile::MapOp map : maps) {
    for (OpOperand &input : map.getInputsMutable())
      input.set(sums[cast<OpResult>(input.get()).getResultNumber()]);
    Operation *ready = map.getInputs().back().getDefiningOp();
    auto *next = llvm::find_if(issues, [&](Operation *op) { return ready->isBeforeInBlock(op); });
    if (next != issues.end())
      map->moveBefore(waitOf(*next));
  }
}

/// Peels the first k-block off the loop, so that the accumulators need not be cleared first.
void peelFirstStep(scf::ForOp loop) {
  Builder builder(loop);
  Int first = builder(loop.getLowerBound());
  if (!matchPattern(Value(first < loop.getUpperBound()), m_One()))
    return;
  loop.getInitArgsMutable().assign(copyStep(builder, loop, first, loop.getInitArgs()));
  loop.setLowerBound(first + kStep);
}

/// Runs `factor` k-blocks in each iteration of a new loop, and leaves the rest to the old one.
void unroll(scf::ForOp loop, int64_t factor) {
  Builder builder(loop);
  Int lower = builder(loop.getLowerBound());
  Int steps = (builder(loop.getUpperBound()) - lower).max(0).ceilDiv(kStep);
  std::optional<int64_t> known = getConstantIntValue(Value(steps));
  factor = std::min(factor, known.value_or(factor));
  if (factor <= 1)
    return;

  Int middle = lower + steps / factor * (factor * kStep);
  auto body = [&](Int position, ValueRange carried) {
    SmallVector<Value> values = carried;
    for (int64_t step = 0; step < factor; ++step)
      values = copyStep(builder, loop, position + step * kStep, values);
    return values;
  };
  ValueRange results =
      builder.loop(lower, middle, builder.i32(factor * kStep), loop.getInitArgs(), body);
  loop.setLowerBound(middle);
  loop.getInitArgsMutable().assign(results);
  if (known && *known % factor == 0) {
    loop.replaceAllUsesWith(results);
    loop.erase();
  }
}

/// Makes each product of a block start before the one ahead of it is waited for and promoted.
void alternatePartials(Block *block) {
  auto issues = llvm::to_vector(block->getOps<tile::IssueOp>());
  for (size_t next = 1; next < issues.size(); ++next) {
    issues[next].setSlot(next % 2);
    Operation *first = waitOf(issues[next - 1]);
    Operation *last = issues[next];
    while (!isa<tile::PromoteOp>(last))
      last = last->getPrevNode();
    block->getOperations().splice(waitOf(issues[next])->getIterator(), block->getOperations(),
                                  first->getIterator(), std::next(last->getIterator()));
  }
  block->invalidateOpOrder();
}

bool isKLoop(scf::ForOp loop) { return getConstantIntValue(loop.getStep()) != gpu::kShortStep; }

struct PipelineSteps : impl::PipelineStepsBase<PipelineSteps> {
  void runOnOperation() override {
    for (pipe::ConsumeOp consume : collect<pipe::ConsumeOp>(getOperation())) {
      auto loop = cast<scf::ForOp>(consume->getParentOp());
      // An idle consumer's loop has no products, and a short sum's needs none of this.
      if (loop.getOps<tile::IssueOp>().empty() || !isKLoop(loop))
        continue;
      Schedule schedule = Schedule::of(consume);
      Block *tile = loop->getBlock();
      if (schedule.overlap) {
        overlapEpilogue(loop);
        peelFirstStep(loop);
      }
      unroll(loop, schedule.unroll);
      if (schedule.partials > 1)
        for (scf::ForOp steps : tile->getOps<scf::ForOp>())
          if (isKLoop(steps))
            alternatePartials(steps.getBody());
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
