// Makes one program of the launches that share a grid. Their tiles are numbered one after the
// other.

#include "lowering/analysis/Typical.h"
#include "lowering/passes/thread/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/support/Grids.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_JOINLAUNCHES
#include "lowering/passes/thread/Passes.h.inc"

namespace {

void append(alg::LaunchOp launch, alg::LaunchOp part) {
  for (Operation &op : llvm::make_early_inc_range(*part.getBody())) {
    if (isa<sm90::GridWaitOp, sm90::GridReleaseOp>(op))
      op.erase();
    else
      op.moveBefore(launch.getBody(), launch.getBody()->end());
  }
  part.erase();
}

void shareWorkers(alg::LaunchOp launch) {
  SmallVector<tile::WorkerOp> parts = collect<tile::WorkerOp>(launch);
  if (parts.size() == 1)
    return;
  // A part with few tiles is bound by latency, so it starts first and hides behind the others.
  llvm::stable_sort(parts, [](tile::WorkerOp lhs, tile::WorkerOp rhs) {
    return typicalValue(lhs.getWork()) < typicalValue(rhs.getWork());
  });
  Builder builder(launch.getLoc(), launch.getBody(), launch.getBody()->begin());
  IRMapping copies;
  SmallVector<Int> starts = {builder.i32(0)};
  for (tile::WorkerOp part : parts)
    starts.push_back(starts.back() +
                     instantiate(builder, part.getWork(), launch.getRegion(), copies));
  auto whole = tile::WorkerOp::create(builder, starts.back());
  Int count = builder(whole.getCount());
  for (auto [part, start] : llvm::zip_first(parts, starts)) {
    // The round robin continues from one part into the next.
    Int number = builder(whole.getNumber());
    if (part != parts.front()) {
      Int ahead = number - start % count;
      number = (ahead < 0).select(ahead + count, ahead);
    }
    part.replaceAllUsesWith(ValueRange{number, count});
  }
  for (tile::WorkerOp part : parts)
    part.erase();
  eraseDeadOps(launch);
}

struct JoinLaunches : impl::JoinLaunchesBase<JoinLaunches> {
  void runOnOperation() override {
    SmallVector<alg::LaunchOp> grids;
    for (alg::LaunchOp launch : collect<alg::LaunchOp>(getOperation())) {
      if (isJoined(launch))
        append(grids.back(), launch);
      else
        grids.push_back(launch);
    }
    llvm::for_each(grids, shareWorkers);
  }
};

} // namespace
} // namespace octile::lowering
