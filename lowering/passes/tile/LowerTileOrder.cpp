// Numbers the tiles, and deals them out in turn to the workers, which are clusters.
//
// Tiles with neighbouring numbers run at the same time. They are numbered in panels, a few tiles
// wide, so that one wave reads few rows of both operands and finds them in the L2 cache.
//
// Ragged groups number their tiles one after another, and a table tells which group has a number.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include <numeric>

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
    if (groups)
      walkGroups(worker);
    else
      walkTiles(worker);
    tiles.erase();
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

  /// The tiles along each axis. With ragged groups, they are those of `group`.
  SmallVector<Int> countTiles(Value group = {}) {
    IRMapping mapping;
    if (group)
      mapping.map(groups.getInductionVar(), group);
    auto get = [&](Value bound) {
      return builder(group ? instantiate(builder, bound, groups.getRegion(), mapping) : bound);
    };
    SmallVector<Int> counts;
    for (auto [lower, upper, step] :
         llvm::zip_equal(tiles.getLower(), tiles.getUpper(), tiles.getSteps())) {
      Int end = get(upper);
      counts.push_back((end - get(lower)).max(0).ceilDiv(step));
    }
    return counts;
  }

  Int product(ArrayRef<Int> counts) {
    return std::accumulate(counts.begin(), counts.end(), builder.i32(1), std::multiplies());
  }

  /// Builds the loop in which a worker takes its share of `total` tiles.
  void deal(tile::WorkerOp worker, Value total, function_ref<void(Int)> body) {
    builder.loop(worker.getNumber(), total, worker.getCount(), {}, [&](Int number, ValueRange) {
      body(number);
      return SmallVector<Value>();
    });
  }

  /// Moves the body of the tile.for_each here, for the tile with a given number.
  void visit(Int number, ArrayRef<Int> counts) {
    SmallVector<Value> origin = locate(number, counts);
    for (auto [place, lower, step] : llvm::zip_equal(origin, tiles.getLower(), tiles.getSteps()))
      place = builder(place) * step + lower;
    inlineBlock(builder, tiles.getBody(), origin);
  }

  void walkTiles(tile::WorkerOp worker) {
    SmallVector<Int> counts = countTiles();
    deal(worker, product(counts), [&](Int number) { visit(number, counts); });
  }

  void walkGroups(tile::WorkerOp worker) {
    auto table = tile::GroupTableOp::create(builder, groups.getUpperBound());
    builder.fill(table.getRegion(), builder.getI32Type(), [&](ValueRange group) {
      tile::CountOp::create(builder, product(countTiles(group.front())));
    });
    deal(worker, table.getTotal(), [&](Int number) {
      auto found = tile::FindGroupOp::create(builder, number, table.getTable());
      inlineBlock(builder, groups.getBody(), found.getGroup());
      visit(builder(found.getPlace()), countTiles());
    });
    groups.erase();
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
