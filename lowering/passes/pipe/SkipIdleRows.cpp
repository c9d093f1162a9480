// Lets a consumer sit a tile out when none of its 64 rows is wanted, as in the last tile of an
// expert. It still hands each stage back, and leaves the tensor cores to the others.

#include "lowering/passes/pipe/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SKIPIDLEROWS
#include "lowering/passes/pipe/Passes.h.inc"

namespace {

void skipUnless(tile::WantedOp wanted) {
  Block *block = wanted->getBlock();
  scf::ForOp loop = *block->getOps<scf::ForOp>().begin();
  pipe::ConsumeOp consume = *loop.getOps<pipe::ConsumeOp>().begin();
  auto work = llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(loop->getIterator(), block->getTerminator()->getIterator())));

  Builder builder(loop);
  builder.setInsertionPoint(block->getTerminator());
  auto compute = [&] {
    for (Operation *op : work)
      op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
  };
  auto idle = [&] {
    builder.loop(loop.getLowerBound(), loop.getUpperBound(), gpu::kStep, [&](Int) {
      pipe::ReleaseOp::create(builder, builder.clone(*consume)->getResult(0));
    });
  };
  builder.when(wanted.getCondition(), compute, idle);
  wanted.erase();
}

struct SkipIdleRows : impl::SkipIdleRowsBase<SkipIdleRows> {
  void runOnOperation() override {
    for (tile::WantedOp wanted : collect<tile::WantedOp>(getOperation()))
      skipUnless(wanted);
  }
};

} // namespace
} // namespace octile::lowering
