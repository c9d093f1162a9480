// Brings what an epilogue reads, such as a residual or the old value under `+=`, into the L2 cache
// during the K loop. Otherwise all SMs would ask the memory for it at once, and wait.
//
// Each of a tile's first k-blocks prefetches a few rows.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/tile/Passes.h"
#include "lowering/passes/tile/tiling/Boxes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_PRELOADINPUTS
#include "lowering/passes/tile/Passes.h.inc"

using tile::kColumns;
using tile::kRows;

namespace {

constexpr int64_t kRowsInStep = 16;

void preload(alg::LoadOp load, tile::MapOp first, scf::ForOp loop, const Schedule &schedule) {
  Builder builder(loop.getBody()->getTerminator());
  Int row = builder(loop.getInductionVar()) - loop.getLowerBound();
  row = row / gpu::kStep * kRowsInStep;
  Value top = row + first.getRow();
  tile::PreloadOp::create(
      builder, load.getLoc(), row < schedule.rows, load.getTensor(),
      subscriptsAt(builder, first, load.getSubscripts(), top, first.getColumn()),
      boxOf(first, load.getSubscripts(), kRowsInStep, schedule.columns));
}

struct PreloadInputs : impl::PreloadInputsBase<PreloadInputs> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      Schedule schedule = Schedule::of(launch);
      if (!schedule.preload || schedule.columns > gpu::kTmaMaxBox)
        continue;
      tile::MapOp first =
          *llvm::find_if_not(collect<tile::MapOp>(launch), std::mem_fn(&tile::MapOp::fillsBuffers));
      for (alg::LoadOp load : first.getOps<alg::LoadOp>())
        if (formsBoxes(first, load.getTensor(), load.getSubscripts()))
          preload(load, first, tile::findKLoop(launch), schedule);
    }
  }
};

} // namespace
} // namespace octile::lowering
