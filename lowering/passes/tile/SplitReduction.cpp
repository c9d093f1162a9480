// Split-K: shares a tile's k-blocks among the CTAs of a cluster, for shapes with too few tiles to
// fill the device. Each warp's rows are then added up, and stored, in one of those CTAs.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SPLITREDUCTION
#include "lowering/passes/tile/Passes.h.inc"

namespace {

/// Narrows `loop` to this CTA's run of k-blocks. The runs differ in length by one at most.
void shareSteps(scf::ForOp loop, int64_t ways) {
  Builder builder(loop);
  Int lower = builder(loop.getLowerBound());
  Int steps = (builder(loop.getUpperBound()) - lower).max(0).ceilDiv(gpu::kStep);
  Int rank = builder(tile::RankOp::create(builder));
  loop.setLowerBound(lower + rank * steps / ways * gpu::kStep);
  loop.setUpperBound(lower + (rank + 1) * steps / ways * gpu::kStep);
}

void combineSums(scf::ForOp loop, int64_t ways) {
  auto maps = llvm::to_vector(loop->getBlock()->getOps<tile::MapOp>());
  // Warps that reduce a block together must be in one CTA.
  bool together = maps.front().getBlocks()[tile::kRows] > gpu::kWarpRows;
  Builder builder(maps.front());
  auto combine =
      tile::CombineOp::create(builder, loop.getLoc(), builder.getI1Type(), loop.getResultTypes(),
                              loop.getResults(), together ? 1 : ways);
  for (auto [part, sum] : llvm::zip_equal(loop.getResults(), combine.getSums()))
    part.replaceAllUsesExcept(sum, combine);
  builder.when(combine.getOwned(), [&] {
    for (tile::MapOp map : maps)
      map->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
  });
}

struct SplitReduction : impl::SplitReductionBase<SplitReduction> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      int64_t ways = Schedule::of(launch).split;
      if (ways == 1)
        continue;
      scf::ForOp loop = tile::findKLoop(launch);
      shareSteps(loop, ways);
      combineSums(loop, ways);
    }
  }
};

} // namespace
} // namespace octile::lowering
