// Lets a tile find its group, such as its expert, without walking the groups before it.
//
// A table in shared memory has the number of each group's first tile. The computing role builds it:
// every thread counts the tiles of a few groups, so all the loads are in flight at once, and a
// prefix sum follows. Each role then searches the table for each of its tiles.
//
// The table has a fixed size. If there are more groups than slots, each slot stands for a run of
// groups, and a search ends by counting through that run.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Thread.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_LOWERGROUPTABLES
#include "lowering/passes/thread/Passes.h.inc"

using gpu::kLanes;

namespace {

constexpr int64_t kWordBytes = 4;
/// A lone thread compares this many ways at once, since the loads of one step overlap.
constexpr int64_t kSearchWays = 4;

/// What the roles of a launch share.
struct Table {
  /// A word for each slot, and then each building warp's total.
  Value memory;
  /// The barrier on which the building warps say that they are done. Null if no other role waits.
  Value ready;
  int64_t slots;
  int64_t warps;
};

/// One role's copy of a tile.group_table.
class TableLowering {
public:
  TableLowering(tile::GroupTableOp op, const Table &table)
      : op(op), table(table), role(op->getParentOfType<pipe::RoleOp>()), builder(op),
        run(builder(op.getGroups()).ceilDiv(table.slots)) {}

  void build() {
    Thread thread(builder, role);
    builder.setInsertionPoint(op);
    int64_t share = llvm::divideCeilSigned(table.slots, table.warps * kLanes);
    Int first = (thread.warp * kLanes + thread.lane) * share;
    SmallVector<Int> counts = countSlots(first, share);
    Int own = builder.i32(0);
    for (Int count : counts)
      own = own + count;

    Int through = scanWarp(own, thread.lane);
    builder.when(thread.lane.equals(kLanes - 1),
                 [&] { store(thread.warp + table.slots, through); });
    thread.synchronize();
    Int start = through - own + sumWarpsBefore(thread.warp);
    for (auto [number, count] : llvm::enumerate(counts)) {
      Int slot = first + static_cast<int64_t>(number);
      builder.when(slot < table.slots, [&] { store(slot, start); });
      start = start + count;
    }

    if (!table.ready)
      return thread.synchronize();
    thread::SyncWarpOp::create(builder);
    inOneLane(builder, [&] { thread::BarrierArriveOp::create(builder, table.ready); });
  }

  /// Waits for the table, and replaces the op and its searches.
  void use() {
    if (table.ready)
      thread::BarrierWaitOp::create(builder, table.ready, builder.i32(0));
    op.getTotal().replaceAllUsesWith(uniform(sumWarpsBefore(builder.i32(table.warps))));
    for (Operation *user : llvm::make_early_inc_range(op.getTable().getUsers()))
      search(cast<tile::FindGroupOp>(user));
    op.erase();
  }

private:
  Int load(Int word) {
    return builder(thread::LoadSharedOp::create(builder, builder.getI32Type(),
                                                word * kWordBytes + table.memory, kWordBytes)
                       .getResult(0));
  }

  void store(Int word, Value value) {
    thread::StoreSharedOp::create(builder, word * kWordBytes + table.memory, kWordBytes, value);
  }

  /// Control flow that depends on an ordinary load would cost the loops their uniform registers.
  Int uniform(Int value) { return role.getSolo() ? value : makeUniform(builder, value); }

  /// The tiles of a group, which may differ from lane to lane. A group past the last has none.
  Int countTiles(Int group) {
    IRMapping mapping;
    mapping.map(op.getBody()->getArgument(0), Value(group));
    Value count = op.getBody()->getTerminator()->getOperand(0);
    for (Operation &step : op.getBody()->without_terminator()) {
      Operation *copy = builder.clone(step, mapping);
      if (auto element = dyn_cast<alg::LoadOp>(copy))
        mapping.map(step.getResult(0),
                    loadElement(builder, element.getTensor(), element.getSubscripts()));
    }
    return (group < op.getGroups()).select(mapping.lookupOrDefault(count), 0);
  }

  /// The tiles of each of `share` slots, from `first` on.
  SmallVector<Int> countSlots(Int first, int64_t share) {
    auto addNext = [&](Int member, ValueRange counts) {
      SmallVector<Value> sums;
      for (int64_t number = 0; number < share; ++number)
        sums.push_back(countTiles((first + number) * run + member) + counts[number]);
      return sums;
    };
    Int zero = builder.i32(0);
    return llvm::map_to_vector(
        builder.loop(zero, run, builder.i32(1), SmallVector<Value>(share, zero), addNext),
        [&](Value count) { return builder(count); });
  }

  /// The sum of `value` over this lane and those before it.
  Int scanWarp(Int value, Int lane) {
    for (int64_t distance = 1; distance < kLanes; distance *= 2) {
      Value earlier = thread::ShuffleOp::create(builder, thread::ShuffleKind::Index, Value(value),
                                                (lane - distance) & (kLanes - 1));
      value = value + (lane >= distance).select(earlier, 0);
    }
    return value;
  }

  Int sumWarpsBefore(Int end) {
    Int sum = builder.i32(0);
    for (int64_t warp = 0; warp < table.warps; ++warp)
      sum = sum + (end > warp).select(load(builder.i32(table.slots + warp)), 0);
    return sum;
  }

  /// The last slot that starts at or before a tile. Empty slots ahead of it have the same start.
  Int findSlot(Int tile) { return role.getSolo() ? narrowDown(tile) : compareAll(tile); }

  /// A warp has all its loads in flight at once, which shortens the consumers' gap between tiles.
  Int compareAll(Int tile) {
    Int lane = buildLane(builder) % table.slots;
    Int slot = builder.i32(0);
    for (int64_t first = 0; first < table.slots; first += kLanes)
      slot = (tile >= load(lane + first)).select(lane + first, slot);
    return builder(thread::ReduxOp::create(builder, alg::Combiner::Max, slot));
  }

  Int narrowDown(Int tile) {
    Int slot = builder.i32(0);
    for (int64_t width = table.slots; width > 1;) {
      int64_t ways = std::min(kSearchWays, width);
      width /= ways;
      Int base = slot;
      for (int64_t way = 1; way < ways; ++way)
        slot = (tile >= load(base + way * width)).select(base + way * width, slot);
    }
    return slot;
  }

  void search(tile::FindGroupOp find) {
    builder.moveTo(find);
    Int tile = builder(find.getTile());
    Int slot = findSlot(tile);
    Int first = slot * run;
    SmallVector<Value> found = {first, tile - load(slot)};
    auto skipIfBefore = [&](Int member, ValueRange carried) -> SmallVector<Value> {
      Int group = builder(carried[0]);
      Int place = builder(carried[1]);
      Int count = countTiles(first + member);
      Int before = group.equals(first + member) & (place >= count);
      return {before.select(group + 1, group), before.select(place - count, place)};
    };
    if (getConstantIntValue(Value(run)) != 1)
      found = builder.loop(builder.i32(0), run - 1, builder.i32(1), found, skipIfBefore);
    for (auto [result, value] : llvm::zip_equal(find.getResults(), found))
      result.replaceAllUsesWith(uniform(builder(value)));
    find.erase();
  }

  tile::GroupTableOp op;
  const Table &table;
  pipe::RoleOp role;
  Builder builder;
  /// The groups of each slot.
  Int run;
};

void lowerTables(alg::LaunchOp launch) {
  SmallVector<tile::GroupTableOp> copies = collect<tile::GroupTableOp>(launch);
  if (copies.empty())
    return;
  auto computing = copies.front()->getParentOfType<pipe::RoleOp>();
  Builder builder(computing);
  auto warps = static_cast<int64_t>(computing.getWarps());
  int64_t slots = tableSlots(getConstantIntValue(copies.front().getGroups()), warps);
  Value memory = thread::AllocOp::create(builder, "groups", (slots + warps) * kWordBytes,
                                         gpu::kBarrierBytes, IntegerAttr());
  Value ready;
  if (copies.size() > 1)
    ready = pipe::BarriersOp::create(builder, "counted", 1, warps);
  Table table = {memory, ready, slots, warps};
  for (tile::GroupTableOp copy : copies) {
    TableLowering lowering(copy, table);
    if (copy == copies.front())
      lowering.build();
    lowering.use();
  }
}

struct LowerGroupTables : impl::LowerGroupTablesBase<LowerGroupTables> {
  void runOnOperation() override {
    llvm::for_each(getOperation().getOps<alg::LaunchOp>(), lowerTables);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
