// Gives neighbouring tiles to the CTAs of one cluster, and multicasts the operand that they share.
//
// A cluster keeps in step, so a CTA whose tile lies past the edge still runs. It loads its share
// for the others, and stores nothing.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_FORMCLUSTERS
#include "lowering/passes/tile/Passes.h.inc"

namespace {

void formCluster(tile::ForEachOp tiles, unsigned axis, int64_t size) {
  unsigned position = tiles.getPosition(axis);
  SmallVector<int64_t> steps(tiles.getSteps());
  int64_t extent = std::exchange(steps[position], steps[position] * size);
  tiles.setSteps(steps);

  Builder builder(tiles.getLoc(), tiles.getBody(), tiles.getBody()->begin());
  Value first = tiles.getBody()->getArgument(position);
  Value own = builder(first) + builder(tile::RankOp::create(builder)) * extent;
  first.replaceAllUsesExcept(own, own.getDefiningOp());

  tiles.walk([&](tile::IssueOp issue) {
    Value shared = axis == tile::kRows ? issue.getRhs() : issue.getLhs();
    shared.getDefiningOp<tile::FetchOp>().setMulticast(true);
  });
}

struct FormClusters : impl::FormClustersBase<FormClusters> {
  void runOnOperation() override {
    getOperation().walk([](tile::ForEachOp tiles) {
      if (Schedule schedule = Schedule::of(tiles); schedule.cluster > 1)
        formCluster(tiles, schedule.clusterAxis, schedule.cluster);
    });
  }
};

} // namespace
} // namespace octile::lowering
