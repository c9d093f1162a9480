// Splits a CTA's sequential program into roles that run side by side (warp specialisation).
//
// The consumers keep the program without its transfers. Each producer gets a copy of the bare loops
// and some of the transfers, and runs ahead of the consumers through a ring of stages. Every role
// runs the same loops, so they agree on the order of the stages without communicating.

#include "lowering/analysis/Settled.h"
#include "lowering/passes/pipe/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Hopper.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SPLITROLES
#include "lowering/passes/pipe/Passes.h.inc"

namespace {

using Transfers = SmallVector<Operation *>;

/// A scale with more entries than this would hold up the others in a warp that gathers them all.
constexpr int64_t kMostCoarseEntries = 32;

int64_t bytesOf(Operation *transfer) { return tile::sharedBytes(transfer->getResult(0).getType()); }

/// Whether one warp would take over four instructions to copy a k-block.
bool isLargeCopy(Operation *gather) {
  int64_t piece = cast<tile::GatherOp>(gather).getScalesType() ? 4 : hopper::kVectorBytes;
  return bytesOf(gather) > 4 * hopper::kLanes * piece;
}

bool isAsync(Operation *transfer) {
  auto gather = dyn_cast<tile::GatherOp>(transfer);
  return gather && gather.getAsync();
}

StringRef describe(Operation *transfer) {
  if (auto fetch = dyn_cast<tile::FetchOp>(transfer))
    return alg::declarationOf(fetch.getTensor()).getName();
  SmallVector<alg::LoadOp> loads = collect<alg::LoadOp>(transfer);
  return loads.empty() ? "scale" : alg::declarationOf(loads.back().getTensor()).getName();
}

/// Moves the whole program into one role. Declarations stay outside it.
pipe::RoleOp wrapInRole(alg::LaunchOp launch, StringRef name, int64_t warps) {
  auto workers = launch.getOps<tile::WorkerOp>();
  SetVector<Operation *> shared = sliceOf((*workers.begin()).getResults());
  Builder builder(launch.getLoc(), launch.getBody(), launch.getBody()->end());
  auto role = pipe::RoleOp::create(builder, name, warps);
  Block &body = role.getRegion().emplaceBlock();
  for (Operation &op : llvm::make_early_inc_range(*launch.getBody()))
    if (&op != role && !shared.contains(&op) && !isa<tile::StagingOp>(op))
      op.moveBefore(&body, body.end());
  return role;
}

class Roles {
public:
  Roles(alg::LaunchOp launch, const Schedule &schedule)
      : schedule(schedule), consumers(wrapInRole(launch, "consumer", schedule.computeWarps())),
        loop(tile::findKLoop(launch)), builder(consumers) {
    for (Operation &op : *loop.getBody())
      if (tile::isTransfer(&op))
        transfers.push_back(&op);
  }

  void run() {
    declareRing();
    builder.setInsertionPointAfter(consumers);
    std::array<Transfers, 2> gathers;
    Transfers copies;
    Transfers fetches;
    for (Operation *transfer : transfers) {
      auto gather = dyn_cast<tile::GatherOp>(transfer);
      if (!gather)
        fetches.push_back(transfer);
      else if (gather.getAsync())
        copies.push_back(gather);
      else
        gathers[gather.getScalesType().getEntries() > kMostCoarseEntries ? 1 : 0].push_back(gather);
    }
    Transfers preloads(loop.getOps<tile::PreloadOp>());
    Transfers prefetched = choosePrefetches();

    // The producers share one warpgroup. Each kind of work gets a warp, and the warps that are left
    // go where they help most.
    bool loads = !fetches.empty() || !preloads.empty();
    bool relays = llvm::any_of(copies, [](Operation *copy) {
      return isa<tile::OperandType>(copy->getResult(0).getType());
    });
    int64_t spare = hopper::kGroupWarps;
    for (bool needed : {loads, relays, !copies.empty(), !gathers[0].empty(), !gathers[1].empty()})
      spare -= needed ? 1 : 0;
    if (spare < 0)
      gathers[0].append(std::exchange(gathers[1], {}));
    auto takeSpare = [&](bool wanted) { return wanted && spare-- > 0; };
    int64_t copiers = takeSpare(llvm::any_of(copies, isLargeCopy)) ? 2 : 1;
    bool prefetches = takeSpare(!prefetched.empty());
    if (loads)
      addLoaders(takeSpare(schedule.loaders > 1 && fetches.size() > 1) ? 2 : 1, fetches, preloads);
    if (!copies.empty())
      addProducer("copier", copies, copiers);
    if (relays)
      addRole("relay", 1,
              [&](IRMapping &) { pipe::RelayOp::create(builder, loop.getLoc(), ring); });
    for (const Transfers &work : gathers)
      if (!work.empty())
        addProducer("scale warp", work);
    if (prefetches)
      addPrefetcher(prefetched);
    consume();
    for (Operation *preload : preloads)
      preload->erase();
  }

private:
  using Step = function_ref<void(IRMapping &)>;

  void declareRing() {
    auto types =
        llvm::map_to_vector(transfers, [](auto *op) { return op->getResult(0).getType(); });
    ring = pipe::RingOp::create(builder, loop.getLoc(), schedule.stages, schedule.cluster,
                                builder.getTypeArrayAttr(types),
                                builder.getStrArrayAttr(llvm::map_to_vector(transfers, describe)));
  }

  /// Copies the scalars of `block`, and the loops and branches that lead to the K loop's body.
  void copyControl(Block *block, IRMapping &mapping, Step step) {
    for (Operation &op : *block) {
      if (&op == loop) {
        auto copy = [&](Value value) { return mapping.lookupOrDefault(value); };
        builder.loop(copy(loop.getLowerBound()), copy(loop.getUpperBound()), hopper::kStep,
                     [&](Value position) {
                       mapping.map(loop.getInductionVar(), position);
                       copyControl(loop.getBody(), mapping, step);
                       step(mapping);
                     });
      } else if (op.isAncestor(loop)) {
        Region &from = op.getRegion(0);
        Operation *copy = builder.cloneWithoutRegions(op, mapping);
        builder.fill(copy->getRegion(0), from.getArgumentTypes(), [&](ValueRange arguments) {
          mapping.map(from.getArguments(), arguments);
          copyControl(&from.front(), mapping, step);
          builder.clone(*from.front().getTerminator(), mapping);
        });
      } else if (isa<tile::GroupTableOp, tile::FindGroupOp>(op) ||
                 (op.getNumResults() == 1 && op.getResult(0).getType().isIntOrFloat())) {
        builder.clone(op, mapping);
      }
    }
  }

  pipe::RoleOp addRole(StringRef name, int64_t warps, Step step) {
    auto role = pipe::RoleOp::create(builder, name, warps);
    IRMapping mapping;
    builder.fill(role.getRegion(), {},
                 [&](ValueRange) { copyControl(consumers.getBody(), mapping, step); });
    return role;
  }

  pipe::RoleOp addProducer(StringRef name, ArrayRef<Operation *> work, int64_t warps = 1) {
    int64_t bytes = 0;
    for (Operation *transfer : work)
      bytes += isa<tile::FetchOp>(transfer) ? bytesOf(transfer) : 0;
    SmallVector<Type> types = {builder.getI32Type()};
    types.append(ring.getBufferTypes());
    return addRole(name, warps, [&](IRMapping &mapping) {
      auto produce = pipe::ProduceOp::create(builder, loop.getLoc(), ring, bytes,
                                             /*trimmed=*/Value(), llvm::any_of(work, isAsync));
      builder.fill(produce.getRegion(), types, [&](ValueRange) {
        for (Operation *transfer : work) {
          Operation *copy = builder.clone(*transfer, mapping);
          if (auto *place = llvm::find(transfers, transfer); place != transfers.end())
            pipe::PutOp::create(builder, copy->getResult(0),
                                produce.getBuffers()[place - transfers.begin()]);
        }
      });
    });
  }

  void addLoaders(size_t count, Transfers fetches, ArrayRef<Operation *> preloads) {
    // Assigning the largest transfers first gives the loaders about equal shares.
    llvm::stable_sort(fetches, [](auto *lhs, auto *rhs) { return bytesOf(lhs) > bytesOf(rhs); });
    // But a loader that has only settled tensors, such as weights, need not wait for the previous
    // launch.
    bool apart = count > 1 && schedule.dependent &&
                 !llvm::all_equal(llvm::map_range(fetches, readsOnlySettled));
    SmallVector<Transfers> loaders(count);
    for (auto [number, fetch] : llvm::enumerate(fetches))
      loaders[apart ? (readsOnlySettled(fetch) ? 0 : 1) : number % count].push_back(fetch);
    llvm::append_range(loaders.back(), preloads);
    for (const Transfers &work : loaders)
      addProducer("loader", work).setSolo(true);
  }

  /// Prefetches the larger operand, unless its first tile's position depends on data that the
  /// previous kernel may still be writing.
  Transfers choosePrefetches() {
    SetVector<Operation *> fetches;
    loop.walk([&](tile::IssueOp issue) {
      fetches.insert(
          (schedule.longAxis == tile::kRows ? issue.getLhs() : issue.getRhs()).getDefiningOp());
    });
    // A second loader starts on settled tensors by itself.
    fetches.remove_if([&](Operation *op) {
      return isa<tile::GatherOp>(op) || (schedule.loaders > 1 && readsOnlySettled(op));
    });
    SmallVector<Value> needed;
    for (Operation *fetch : fetches)
      llvm::append_range(needed, fetch->getOperands());
    for (Operation *op = loop; op != consumers; op = op->getParentOp())
      llvm::append_range(needed, op->getOperands());
    if (schedule.prefetch == 0 || !schedule.dependent ||
        llvm::any_of(sliceOf(needed), llvm::IsaPred<alg::LoadOp, tile::GroupTableOp>))
      return {};
    return fetches.takeVector();
  }

  /// Adds a role that prefetches the first tile's first k-blocks while the previous kernel still
  /// runs.
  void addPrefetcher(ArrayRef<Operation *> work) {
    pipe::RoleOp role = addRole("prefetcher", 1, [&](IRMapping &mapping) {
      for (Operation *fetch : work)
        pipe::PrefetchOp::create(builder, builder.clone(*fetch, mapping)->getResult(0));
    });
    role.setSolo(true);
    role.setEarly(true);
    SmallVector<scf::ForOp> loops = collect<scf::ForOp>(role);
    for (scf::ForOp outer : loops) {
      Builder ahead(outer);
      int64_t reach = outer == loops.back() ? schedule.prefetch * hopper::kStep : 1;
      outer.setUpperBound((ahead(outer.getLowerBound()) + reach).min(outer.getUpperBound()));
    }
  }

  /// Takes the consumers' buffers from the ring, and gives it back after the last product.
  void consume() {
    builder.moveTo(transfers.front());
    auto stage = pipe::ConsumeOp::create(builder, builder.getType<pipe::StageType>(),
                                         ring.getBufferTypes(), ring);
    for (auto [transfer, buffer] : llvm::zip_equal(transfers, stage.getBuffers())) {
      transfer->getResult(0).replaceAllUsesWith(buffer);
      transfer->erase();
    }
    builder.setInsertionPointAfter(collect<tile::WaitOp>(loop).back());
    pipe::ReleaseOp::create(builder, stage.getStage());
  }

  const Schedule &schedule;
  pipe::RoleOp consumers;
  scf::ForOp loop;
  Builder builder;
  Transfers transfers;
  pipe::RingOp ring;
};

struct SplitRoles : impl::SplitRolesBase<SplitRoles> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      Schedule schedule = Schedule::of(launch);
      if (tile::findKLoop(launch))
        Roles(launch, schedule).run();
      else
        wrapInRole(launch, "worker", schedule.computeWarps());
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
