// Shares the columns that are left over at the end of an axis among all the tiles.
//
// 2112 columns are eight tiles of 256 and a ninth that is mostly empty. Tiles of 264 would straddle
// the blocks of the scales. Instead each tile of 256 takes 8 of the last 64 columns, as a tail to
// its operand. Products of different widths cannot share a partial, so all are made that much
// wider.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SPREADREMAINDER
#include "lowering/passes/tile/Passes.h.inc"

using tile::kColumns;
using tile::kRows;

namespace {

class Spreading {
public:
  Spreading(tile::ForEachOp tiles, const Schedule &schedule)
      : tiles(tiles), schedule(schedule), loop(tile::findKLoop(tiles)), builder(loop),
        origin(tiles.getBody()->getArgument(tiles.getPosition(kColumns))),
        narrow(builder.getType<tile::FragmentType>(schedule.mapExtent(kRows), schedule.spread)) {}

  void run() {
    placeTail();
    for (tile::IssueOp issue : collect<tile::IssueOp>(loop))
      widen(issue);

    // Each map on a tile's last chunk gets a narrow copy for the tail, with its own accumulators.
    SmallVector<tile::MapOp> maps;
    SmallVector<Value> sums;
    for (auto [number, map] : llvm::enumerate(collect<tile::MapOp>(tiles))) {
      if ((static_cast<int64_t>(number) + 1) * schedule.chunk % schedule.columns != 0)
        continue;
      maps.push_back(map);
      for (Value input : map.getInputs())
        sums.push_back(twinOf(loop.getYieldedValues()[cast<OpResult>(input).getResultNumber()]));
    }
    ValueRange results = carry(sums);
    for (tile::MapOp map : maps) {
      addTwin(map, results.take_front(map.getInputs().size()));
      results = results.drop_front(map.getInputs().size());
    }
  }

private:
  /// Ends the tiles at the last whole one, and finds where this tile's share of the rest starts.
  void placeTail() {
    unsigned position = tiles.getPosition(kColumns);
    builder.setInsertionPoint(tiles);
    Int whole = builder(tiles.getUpper()[position]).roundDown(schedule.columns);
    tiles.getUpperMutable()[position].set(whole);
    if (isa<scf::ForOp>(tiles->getParentOp()))
      builder.setInsertionPoint(tiles->getParentOp());
    tiles.getLimitsMutable()[position].set(
        builder(tiles.getLimits()[position]).roundDown(schedule.columns));
    builder.setInsertionPoint(loop);
    tail = builder(origin) / schedule.columns * schedule.spread + whole;
  }

  void widen(tile::IssueOp issue) {
    auto fetch = issue.getRhs().getDefiningOp<tile::FetchOp>();
    if (!fetch.getTail()) {
      builder.moveTo(fetch);
      Int row = builder(fetch.getSubscripts()[fetch.getRowAxis()]);
      fetch.getTailMutable().assign(row + (builder(tail) - origin));
      fetch.getResult().setType(builder.getType<tile::OperandType>(
          schedule.columns + schedule.spread, issue.getRhs().getType().getFormat(), gpu::kStep));
    }
    auto wait = cast<tile::WaitOp>(*issue->user_begin());
    tile::FragmentType chunk = wait.getType();
    int64_t columns = schedule.chunk + schedule.spread;
    issue.getResult().setType(builder.getType<tile::PendingType>(chunk.getRows(), columns));
    wait.getResult().setType(builder.getType<tile::FragmentType>(chunk.getRows(), columns));
    builder.setInsertionPointAfter(wait);
    auto own = tile::SliceOp::create(builder, chunk, wait, 0);
    wait.getResult().replaceAllUsesExcept(own, own);
  }

  /// A scale's buffer for the tail: its own, if it changes along the columns, with one entry there.
  Value scalesOfTail(Value scales) {
    auto gather = scales.getDefiningOp<tile::GatherOp>();
    if (!gather || gather.getBody()->getArgument(1 + kColumns).use_empty())
      return scales;
    Value &twin = twins[scales];
    if (!twin) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointAfter(gather);
      auto copy = cast<tile::GatherOp>(builder.clone(*gather));
      copy.getOriginMutable()[1 + kColumns].set(tail);
      SmallVector<int64_t> shape(gather.getScalesType().getShape());
      SmallVector<int64_t> grains(gather.getScalesType().getGrains());
      shape.back() = 1;
      grains.back() = schedule.spread;
      copy.getResult().setType(builder.getType<tile::ScalesType>(shape, grains));
      twin = copy;
    }
    return twin;
  }

  /// What `value`, a fragment of the loop's body, is on the tail's columns.
  Value twinOf(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op) {
      builder.setInsertionPointToStart(loop.getBody());
      return standIns.emplace_back(tile::ZeroOp::create(builder, narrow));
    }
    if (auto slice = dyn_cast<tile::SliceOp>(op)) {
      builder.moveTo(op);
      return tile::SliceOp::create(builder, narrow, slice.getSource(), schedule.chunk);
    }
    if (auto read = dyn_cast<tile::ReadOp>(op)) {
      builder.moveTo(op);
      return tile::ReadOp::create(builder, narrow, scalesOfTail(read.getScales()),
                                  ArrayRef<int64_t>{read.getOffset()[0], read.getOffset()[1], 0});
    }
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return twinOf(x); });
    builder.moveTo(op);
    Operation *twin = builder.clone(*op);
    twin->setOperands(operands);
    twin->getResult(0).setType(narrow);
    return twin->getResult(0);
  }

  /// Makes the loop carry `sums`, and returns their final values. Until now, each has had a
  /// placeholder for its value in the previous iteration.
  ValueRange carry(ArrayRef<Value> sums) {
    builder.moveTo(loop);
    SmallVector<Value> zeros(sums.size(), tile::ZeroOp::create(builder, narrow));
    IRRewriter rewriter(loop.getContext());
    auto yield = [&](OpBuilder &, Location, ArrayRef<BlockArgument> earlier) {
      for (auto [standIn, argument] : llvm::zip_equal(standIns, earlier))
        standIn.replaceAllUsesWith(argument);
      return SmallVector<Value>(sums);
    };
    auto wider = loop.replaceWithAdditionalYields(rewriter, zeros, false, yield);
    return (*wider)->getResults().take_back(sums.size());
  }

  void addTwin(tile::MapOp map, ValueRange sums) {
    builder.setInsertionPointAfter(map);
    auto twin = cast<tile::MapOp>(builder.clone(*map));
    twin.getColumnMutable().set(tail);
    twin.getInputsMutable().assign(sums);
    twin.setShape({narrow.getRows(), narrow.getColumns()});
  }

  tile::ForEachOp tiles;
  const Schedule &schedule;
  scf::ForOp loop;
  Builder builder;
  /// The tile's first column, and its tail's.
  Value origin;
  Value tail;
  tile::FragmentType narrow;
  DenseMap<Value, Value> twins;
  SmallVector<Value> standIns;
};

struct SpreadRemainder : impl::SpreadRemainderBase<SpreadRemainder> {
  void runOnOperation() override {
    for (tile::ForEachOp tiles : collect<tile::ForEachOp>(getOperation()))
      if (Schedule schedule = Schedule::of(tiles); schedule.spread != 0)
        Spreading(tiles, schedule).run();
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
