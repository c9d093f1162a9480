// Replaces each fragment and each map by the registers and instructions of one thread.
//
// This file walks each computing role in order, and widens the loops and branches that carry
// fragments. lowering/passes/thread/emit builds what each op becomes.

#include "lowering/passes/thread/Passes.h"
#include "lowering/passes/thread/emit/Fragments.h"
#include "lowering/passes/thread/emit/Memory.h"
#include "lowering/passes/thread/emit/Reductions.h"
#include "lowering/passes/thread/emit/Slabs.h"
#include "lowering/passes/thread/emit/Stores.h"
#include "lowering/passes/thread/emit/WarpProducts.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_DISTRIBUTE
#include "lowering/passes/thread/Passes.h.inc"

namespace {

bool isFragment(Type type) { return isa<tile::FragmentType>(type); }

class Distribution {
public:
  Distribution(pipe::RoleOp role, ArrayRef<tile::StagingOp> declared)
      : builder(role), thread(builder, role), fragments(thread) {
    if (!Target::of(role).hasWgmma)
      warpProducts.emplace(thread, fragments);
    for (tile::StagingOp op : declared) {
      stagings.try_emplace(op, op, role.getWarps());
      replaced.push_back(op);
    }
  }

  LogicalResult run() {
    convert(thread.role.getBody());
    // Shared memory must outlive the stores that read it.
    builder.setInsertionPointToEnd(thread.role.getBody());
    if (!stagings.empty())
      sm90::TmaWaitOp::create(builder, 0);
    for (auto [load, value] : uniformLoads)
      load.replaceAllUsesWith(value);
    for (Operation *op : replaced)
      op->dropAllDefinedValueUses();
    for (Operation *op : llvm::reverse(replaced))
      op->erase();
    return failure(refused);
  }

private:
  Registers flatten(ValueRange values) {
    Registers flat;
    for (Value value : values)
      flat.append(registers.lookup(value));
    return flat;
  }

  /// Shares `flat` out among `values`, which are fragments.
  void bind(ValueRange values, ValueRange flat) {
    for (Value value : values) {
      int64_t count = countRegisters(cast<tile::FragmentType>(value.getType()));
      registers[value] = flat.take_front(count);
      flat = flat.drop_front(count);
    }
  }

  void convert(Block *block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block))) {
      builder.moveTo(op);
      bool isReplaced = true;
      llvm::TypeSwitch<Operation *>(op)
          .Case<tile::ZeroOp, tile::IssueOp, tile::WaitOp, tile::ReadOp, tile::MultiplyOp,
                tile::SliceOp, tile::ConsumerOp, alg::LoadOp, tile::PromoteOp, tile::MaskOp,
                tile::CombineOp, tile::DepositOp, tile::CollectOp, tile::MapOp>(
              [&](auto known) { build(known); })
          .Case<scf::ForOp, scf::IfOp>([&](auto control) {
            isReplaced = llvm::any_of(control.getResultTypes(), isFragment);
            if (isReplaced)
              return widen(control);
            for (Region &region : control->getRegions())
              for (Block &nested : region)
                convert(&nested);
          })
          .Case([&](pipe::ComputeOp compute) {
            isReplaced = false;
            convert(compute.getBody());
          })
          .Default([&](Operation *) { isReplaced = false; });
      if (isReplaced)
        replaced.push_back(op);
    }
  }

  /// Converts `block`, moves its ops to the builder's place, and returns what it yields.
  Registers adopt(Block *block, Value position = {}) {
    if (position)
      block->getArgument(0).replaceAllUsesWith(position);
    {
      OpBuilder::InsertionGuard guard(builder);
      convert(block);
    }
    builder.getInsertionBlock()->getOperations().splice(builder.getInsertionPoint(),
                                                        block->getOperations(), block->begin(),
                                                        std::prev(block->end()));
    return flatten(block->getTerminator()->getOperands());
  }

  void widen(scf::ForOp loop) {
    auto body = [&](Value position, ValueRange carried) {
      bind(loop.getRegionIterArgs(), carried);
      return adopt(loop.getBody(), position);
    };
    bind(loop.getResults(), builder.loop(loop.getLowerBound(), loop.getUpperBound(), loop.getStep(),
                                         flatten(loop.getInitArgs()), body));
  }

  void widen(scf::IfOp branch) {
    SmallVector<Type> types;
    for (Type type : branch.getResultTypes())
      types.append(countRegisters(cast<tile::FragmentType>(type)), builder.getF32Type());
    auto wide = scf::IfOp::create(builder, types, branch.getCondition(), true);
    for (auto [from, to] : llvm::zip_equal(branch->getRegions(), wide->getRegions())) {
      builder.setInsertionPointToStart(&to.front());
      scf::YieldOp::create(builder, adopt(&from.front()));
    }
    bind(branch.getResults(), wide.getResults());
  }

  void build(tile::ZeroOp op) {
    registers[op].assign(countRegisters(op.getType()), builder.f32(0));
  }

  void build(tile::IssueOp op) {
    Registers sums = registers.lookup(op.getAccumulator());
    // A warp's product that starts from zero is built together with its promotion.
    if (!warpProducts)
      registers[op] = {fragments.issue(op, sums)};
    else if (op.getAccumulator())
      registers[op] = warpProducts->multiply(op, sums);
  }

  void build(tile::WaitOp op) {
    Registers pending = registers.lookup(op.getPending());
    registers[op] = warpProducts ? pending : fragments.wait(op, pending.front());
  }

  void build(tile::ReadOp op) { bind(op.getResult(), fragments.read(op)); }

  void build(tile::MultiplyOp op) {
    bind(op.getResult(), fragments.multiply(flatten(op.getLhs()), flatten(op.getRhs())));
  }

  void build(tile::SliceOp op) {
    bind(op.getResult(), ValueRange(flatten(op.getSource())).drop_front(op.getFirst() / 2));
  }

  void build(tile::ConsumerOp op) { op.replaceAllUsesWith(Value(thread.warp / gpu::kGroupWarps)); }

  /// Control flow that depends on an ordinary load would cost the loops their uniform registers.
  void build(alg::LoadOp load) {
    Value value = loadElement(builder, load.getTensor(), load.getSubscripts(), load.getPadded());
    uniformLoads.emplace_back(load,
                              load.getType().isInteger() ? makeUniform(builder, value) : value);
  }

  void build(tile::PromoteOp op) {
    auto factors =
        llvm::map_to_vector(op.getFactors(), [&](Value factor) { return flatten(factor); });
    Registers sums = flatten(op.getAccumulator());
    Registers partial = flatten(op.getPartial());
    if (warpProducts && partial.empty()) {
      Value pending = op.getPartial().getDefiningOp<tile::WaitOp>().getPending();
      return bind(op.getResult(),
                  warpProducts->promote(pending.getDefiningOp<tile::IssueOp>(), sums, factors));
    }
    bind(op.getResult(), fragments.promote(sums, partial, factors));
  }

  void build(tile::MaskOp op) { fragments.mask(op); }

  void build(tile::CombineOp op) {
    ValueRange results = buildCombine(thread, op, flatten(op.getParts()));
    op.getOwned().replaceAllUsesWith(results.front());
    bind(op.getSums(), results.drop_front());
  }

  void build(tile::DepositOp op) { buildDeposit(thread, op, flatten(op.getParts())); }

  void build(tile::CollectOp op) {
    bind(op.getSums(), buildCollect(thread, op, flatten(op.getParts())));
  }

  void build(tile::MapOp map) {
    auto inputs = llvm::map_to_vector(map.getInputs(), [&](Value input) {
      return map.fillsBuffers() ? readSlab(thread, map, input) : inRows(flatten(input));
    });
    Points points(thread, map, inputs);
    build(points, map.getBody());
  }

  /// Builds the ops of a map that have effects or need threads to cooperate. The other ops are
  /// built on demand, as these use them.
  void build(Points &points, Block *body) {
    // Without a matmul, speed is a matter of having many loads in flight.
    if (points.map.getInputs().empty()) {
      points.startLoads(body);
      if (int64_t tiles = Schedule::of(points.map).prefetch)
        points.prefetch(body, tiles);
    }

    for (Operation &op : *body) {
      builder.setLoc(op.getLoc());
      if (auto reduce = dyn_cast<tile::ReduceOp>(op))
        buildReduce(points, reduce);
      else if (auto sweep = dyn_cast<tile::SweepOp>(op))
        buildSweep(points, sweep, [&] { build(points, sweep.getBody()); });
      else if (auto write = dyn_cast<tile::WriteOp>(op))
        buildWrite(points, write);
      else if (auto store = dyn_cast<tile::StoreOp>(op); store && !refused)
        refused =
            failed(store.getStaging() ? stagings.at(store.getStaging()).buildStore(points, store)
                                      : buildDirectStore(points, store));
    }
  }

  Builder builder;
  Thread thread;
  Fragments fragments;
  /// Only on a target without WGMMA.
  std::optional<WarpProducts> warpProducts;
  DenseMap<Value, Staging> stagings;
  DenseMap<Value, Registers> registers;
  SmallVector<Operation *> replaced;
  /// Loads outside maps are replaced last, because building a map queries the analyses about them.
  SmallVector<std::pair<Value, Value>> uniformLoads;
  bool refused = false;
};

struct Distribute : impl::DistributeBase<Distribute> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      SmallVector<tile::StagingOp> stagings(launch.getOps<tile::StagingOp>());
      if (failed(Distribution(*launch.getOps<pipe::RoleOp>().begin(), stagings).run()))
        return signalPassFailure();
      for (pipe::ComputeOp compute : collect<pipe::ComputeOp>(launch))
        if (failed(Distribution(compute->getParentOfType<pipe::RoleOp>(), {}).run()))
          return signalPassFailure();
    }

    // What is left are the scalars that a thread computes by itself.
    getOperation().walk([](Operation *op) {
      Builder builder(op);
      if (auto load = dyn_cast<alg::LoadOp>(op))
        load.replaceAllUsesWith(
            loadElement(builder, load.getTensor(), load.getSubscripts(), load.getPadded()));
      else if (auto rank = dyn_cast<tile::RankOp>(op))
        rank.replaceAllUsesWith(Value(sm90::ClusterRankOp::create(builder)));
    });
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
