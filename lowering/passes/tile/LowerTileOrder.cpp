// Numbers the tiles, and deals them out in turn to the workers, which are clusters.
//
// Tiles with neighbouring numbers run at the same time. They are numbered in panels, a few tiles
// wide, so that one wave reads few rows of both operands and finds them in the L2 cache.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERTILEORDER
#include "lowering/passes/tile/Passes.h.inc"

namespace {

class TileOrder {
public:
  explicit TileOrder(tile::ForEachOp tiles)
      : tiles(tiles), schedule(Schedule::of(tiles)),
        groups(dyn_cast<scf::ForOp>(tiles->getParentOp())), builder(tiles) {}

  void run() {
    if (groups)
      builder.setInsertionPoint(groups);
    auto worker = tile::WorkerOp::create(builder, countWork());
    if (!groups) {
      walkTiles(worker.getNumber(), worker.getCount());
      return;
    }
    // The round robin continues from one group into the next, so that small groups do not all land
    // on the first workers.
    IRRewriter rewriter(tiles.getContext());
    (void)groups.replaceWithAdditionalYields(
        rewriter, worker.getNumber(), false, [&](OpBuilder &, Location, auto first) {
          return SmallVector<Value>{walkTiles(first.front(), worker.getCount())};
        });
  }

private:
  /// The most tiles that the sizes allow.
  Int countWork() {
    Int work = groups ? builder(groups.getUpperBound()) : builder.i32(1);
    for (auto [limit, step] : llvm::zip_equal(tiles.getLimits(), tiles.getSteps()))
      work = work * builder(limit).ceilDiv(step);
    return work;
  }

  /// The place along each axis of the tile with a given number.
  SmallVector<Value> locate(Int number, ArrayRef<Int> counts) {
    unsigned fast = tiles.getPosition(schedule.orderAxis);
    unsigned slow = tiles.getPosition(1 - schedule.orderAxis);
    SmallVector<Value> places(counts.size());
    if (size_t outer = counts.size() - 2; outer > 0) {
      Int plane = counts[fast] * counts[slow];
      Int group = number / plane;
      number = number - group * plane;
      for (; outer > 1; --outer) {
        places[outer - 1] = group % counts[outer - 1];
        group = group / counts[outer - 1];
      }
      places.front() = group;
    }

    Int start = builder.i32(0);
    Int width = counts[fast];
    Value line;
    if (schedule.order == 0) {
      line = number / width;
    } else {
      int64_t panel =
          std::max<int64_t>(1, schedule.order / schedule.clusterAlong(schedule.orderAxis));
      start = number / (counts[slow] * panel) * panel;
      number = number - start * counts[slow];
      width = (width - start).min(panel);
      // Only a narrow last panel pays for a division by what is not a constant.
      auto divide = [&](Int divisor) {
        return [&, divisor](OpBuilder &, Location) {
          scf::YieldOp::create(builder, Value(number / divisor));
        };
      };
      line =
          scf::IfOp::create(builder, width.equals(panel), divide(builder.i32(panel)), divide(width))
              .getResult(0);
    }
    places[slow] = line;
    places[fast] = start + (number - width * line);
    return places;
  }

  /// Replaces the tile.for_each. Returns how far past its last tile this worker's next one lies.
  Value walkTiles(Value first, Value stride) {
    builder.setInsertionPoint(tiles);
    SmallVector<Int> counts;
    Int total = builder.i32(1);
    for (auto [lower, upper, step] :
         llvm::zip_equal(tiles.getLower(), tiles.getUpper(), tiles.getSteps()))
      total = total * counts.emplace_back((builder(upper) - lower).max(0).ceilDiv(step));

    auto body = [&](Int number, ValueRange carried) {
      SmallVector<Value> origin = locate(number, counts);
      for (auto [place, lower, step] : llvm::zip_equal(origin, tiles.getLower(), tiles.getSteps()))
        place = builder(place) * step + lower;
      inlineBlock(builder, tiles.getBody(), origin);
      return SmallVector<Value>(carried.size(), number + stride);
    };
    ValueRange next = builder.loop(first, total, stride, groups ? first : ValueRange(), body);
    Value beyond = next.empty() ? Value() : Value(builder(next.front()) - total);
    tiles.erase();
    return beyond;
  }

  tile::ForEachOp tiles;
  Schedule schedule;
  /// The loop over ragged groups, if there is one.
  scf::ForOp groups;
  Builder builder;
};

struct LowerTileOrder : impl::LowerTileOrderBase<LowerTileOrder> {
  void runOnOperation() override {
    for (tile::ForEachOp tiles : collect<tile::ForEachOp>(getOperation()))
      TileOrder(tiles).run();
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
