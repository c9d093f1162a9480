// Splits a CTA's sequential program into roles that run side by side (warp specialisation).
//
// The consumers keep the program without its transfers. Each producer gets a copy of the bare loops
// and some of the transfers, and runs ahead of the consumers through a ring of stages. Every role
// runs the same loops, so they agree on the order of the stages without communicating.
//
// The maps that compute operands go to a role of converters, which waits for their sources as a
// relay does. A short sum behind the K loop has a ring of its own, which one of the loaders fills.
//
// A target without TMA has no loaders. Its copier does all their work.

#include "lowering/analysis/Settled.h"
#include "lowering/passes/pipe/Passes.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Converters.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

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
bool isLargeCopy(Operation *copy) {
  int64_t piece = isa<tile::ScalesType>(copy->getResult(0).getType()) ? 4 : gpu::kVectorBytes;
  return bytesOf(copy) > 4 * gpu::kLanes * piece;
}

/// Whether cp.async does a transfer.
bool isAsync(Operation *transfer) {
  if (isa<tile::FetchOp>(transfer))
    return !Target::of(transfer).hasTma;
  auto gather = dyn_cast<tile::GatherOp>(transfer);
  return gather && gather.getAsync();
}

/// Whether a transfer brings what an operand is computed from.
bool isSource(Operation *transfer) {
  return llvm::any_of(transfer->getUsers(), llvm::IsaPred<tile::MapOp>);
}

StringRef describe(Operation *transfer) {
  if (isa<tile::BufferOp>(transfer))
    return isa<tile::OperandType>(transfer->getResult(0).getType()) ? "computed operand"
                                                                    : "computed scale";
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

/// A loop's transfers, and the ring that they go through.
struct Feed {
  Feed(Builder &builder, scf::ForOp loop, int64_t stages, int64_t sharers) : loop(loop) {
    for (Operation &op : *loop.getBody())
      if (tile::isTransfer(&op))
        transfers.push_back(&op);
    auto types =
        llvm::map_to_vector(transfers, [](auto *op) { return op->getResult(0).getType(); });
    ring = pipe::RingOp::create(builder, loop.getLoc(), stages, sharers,
                                builder.getTypeArrayAttr(types),
                                builder.getStrArrayAttr(llvm::map_to_vector(transfers, describe)));
  }

  /// What a region takes that works on a stage: a number, and the buffers.
  SmallVector<Type> argumentTypes() {
    SmallVector<Type> types = {IntegerType::get(ring.getContext(), 32)};
    types.append(ring.getBufferTypes());
    return types;
  }

  /// Does some of the transfers.
  void produce(Builder &builder, ArrayRef<Operation *> work, IRMapping &mapping) {
    int64_t bytes = 0;
    for (Operation *transfer : work)
      bytes += isa<tile::FetchOp>(transfer) && !isAsync(transfer) ? bytesOf(transfer) : 0;
    auto op = pipe::ProduceOp::create(builder, loop.getLoc(), ring, bytes, /*trimmed=*/Value(),
                                      llvm::any_of(work, isAsync), llvm::any_of(work, isSource));
    builder.fill(op.getRegion(), argumentTypes(), [&](ValueRange) {
      for (Operation *transfer : work) {
        Operation *copy = builder.clone(*transfer, mapping);
        if (auto *place = llvm::find(transfers, transfer); place != transfers.end())
          pipe::PutOp::create(builder, copy->getResult(0),
                              op.getBuffers()[place - transfers.begin()]);
      }
    });
  }

  /// Shares the slabs of each of these loops among the warps of a team.
  void compute(Builder &builder, ArrayRef<scf::ForOp> conversions, IRMapping &mapping) {
    auto constant = [](Value value) { return getConstantIntValue(value).value_or(1); };
    int64_t teams = kConverterWarps;
    for (scf::ForOp slabs : conversions)
      teams =
          std::min(teams, teamsFor(constant(slabs.getUpperBound()) / constant(slabs.getStep())));
    auto op = pipe::ComputeOp::create(builder, loop.getLoc(), ring, teams);
    builder.fill(op.getRegion(), argumentTypes(), [&](ValueRange) {
      for (auto [transfer, buffer] : llvm::zip_equal(transfers, op.getBuffers()))
        mapping.map(transfer->getResult(0), buffer);
      for (scf::ForOp slabs : conversions) {
        Value first = builder(op.getMember()) * constant(slabs.getStep());
        Value step = builder.i32(constant(slabs.getStep()) * kConverterWarps / teams);
        auto copy = cast<scf::ForOp>(builder.clone(*slabs, mapping));
        copy.setLowerBound(first);
        copy.setStep(step);
      }
    });
  }

  /// Takes the consumers' buffers from the ring, and gives it back after the last product.
  void consume(Builder &builder) {
    builder.moveTo(transfers.front());
    auto stage = pipe::ConsumeOp::create(builder, builder.getType<pipe::StageType>(),
                                         ring.getBufferTypes(), ring);
    for (auto [transfer, buffer] : llvm::zip_equal(transfers, stage.getBuffers())) {
      transfer->getResult(0).replaceAllUsesWith(buffer);
      transfer->erase();
    }
    // Without WGMMA, a product is interleaved with its promotion.
    if (Target::of(loop).hasWgmma)
      builder.setInsertionPointAfter(collect<tile::WaitOp>(loop).back());
    else
      builder.setInsertionPoint(loop.getBody()->getTerminator());
    pipe::ReleaseOp::create(builder, stage.getStage());
  }

  scf::ForOp loop;
  Transfers transfers;
  pipe::RingOp ring;
};

class Roles {
public:
  Roles(alg::LaunchOp launch, const Schedule &schedule)
      : schedule(schedule), consumers(wrapInRole(launch, "consumer", schedule.computeWarps())),
        loop(tile::findKLoop(launch)), builder(consumers),
        feed(builder, loop, schedule.stages, schedule.cluster) {
    for (scf::ForOp other : loop->getBlock()->getOps<scf::ForOp>())
      if (other != loop && !other.getOps<tile::FetchOp>().empty())
        shortFeeds.emplace_back(builder, other,
                                shortSumStages(getConstantIntValue(other.getUpperBound())),
                                schedule.cluster);
  }

  void run() {
    builder.setInsertionPointAfter(consumers);
    std::array<Transfers, 2> gathers;
    Transfers copies;
    Transfers fetches;
    Transfers sources;
    for (Operation *transfer : feed.transfers) {
      auto gather = dyn_cast<tile::GatherOp>(transfer);
      if (isAsync(transfer))
        copies.push_back(transfer);
      else if (isa<tile::FetchOp>(transfer))
        (isSource(transfer) ? sources : fetches).push_back(transfer);
      else if (gather)
        gathers[gather.getScalesType().getEntries() > kMostCoarseEntries ? 1 : 0].push_back(gather);
    }
    SmallVector<scf::ForOp> conversions(loop.getOps<scf::ForOp>());
    Transfers preloads(loop.getOps<tile::PreloadOp>());
    Transfers prefetched = choosePrefetches();

    // The producers share one warpgroup. Each kind of work gets a warp, and the warps that are left
    // go where they help most. Converters are a second warpgroup.
    bool hasTma = schedule.target->hasTma;
    bool loads = !fetches.empty() || !preloads.empty() || (hasTma && !shortFeeds.empty());
    bool relays = schedule.target->hasWgmma && conversions.empty() &&
                  llvm::any_of(copies, [](Operation *copy) {
                    return isa<tile::OperandType>(copy->getResult(0).getType());
                  });
    int64_t spare = gpu::kGroupWarps;
    for (bool needed : {loads, relays, !sources.empty(), !copies.empty(), !gathers[0].empty(),
                        !gathers[1].empty()})
      spare -= needed ? 1 : 0;
    if (spare < 0)
      gathers[0].append(std::exchange(gathers[1], {}));
    auto takeSpare = [&](bool wanted) { return wanted && spare-- > 0; };
    int64_t copiers = takeSpare(llvm::any_of(copies, isLargeCopy)) ? 2 : 1;
    bool prefetches = takeSpare(!prefetched.empty());
    if (loads)
      addLoaders(takeSpare(schedule.loaders > 1 && fetches.size() > 1) ? 2 : 1, fetches, preloads);
    if (!sources.empty())
      addProducer("loader", sources).setSolo(true);
    if (!copies.empty())
      addProducer("copier", copies, copiers, hasTma ? MutableArrayRef<Feed>() : shortFeeds);
    if (relays)
      addRole("relay", 1,
              [&](IRMapping &) { pipe::RelayOp::create(builder, loop.getLoc(), feed.ring); });
    for (const Transfers &work : gathers)
      if (!work.empty())
        addProducer("scale warp", work);
    if (prefetches)
      addPrefetcher(prefetched);
    if (!conversions.empty())
      addRole("converter", kConverterWarps,
              [&](IRMapping &mapping) { feed.compute(builder, conversions, mapping); });
    for (scf::ForOp slabs : conversions)
      slabs.erase();
    feed.consume(builder);
    for (Feed &other : shortFeeds)
      other.consume(builder);
    for (Operation *preload : preloads)
      preload->erase();
  }

private:
  using Step = function_ref<void(IRMapping &)>;

  /// Copies a loop over a sum, with its scalars and `step` as its body.
  void copyLoop(scf::ForOp original, IRMapping &mapping, Step step) {
    auto copy = [&](Value value) { return mapping.lookupOrDefault(value); };
    builder.loop(copy(original.getLowerBound()), copy(original.getUpperBound()),
                 original == loop ? gpu::kStep : gpu::kShortStep, [&](Value position) {
                   mapping.map(original.getInductionVar(), position);
                   copyControl(original.getBody(), mapping, step, {});
                   step(mapping);
                 });
  }

  /// Copies the scalars of `block`, the loops and branches that lead to the K loop's body, and the
  /// loops of the feeds that this role `fills`.
  void copyControl(Block *block, IRMapping &mapping, Step step, MutableArrayRef<Feed> fills) {
    for (Operation &op : *block) {
      auto *own = llvm::find_if(fills, [&](const Feed &other) { return other.loop == &op; });
      if (&op == loop) {
        copyLoop(loop, mapping, step);
      } else if (own != fills.end()) {
        copyLoop(own->loop, mapping,
                 [&](IRMapping &) { own->produce(builder, own->transfers, mapping); });
      } else if (op.isAncestor(loop)) {
        Region &from = op.getRegion(0);
        Operation *copy = builder.cloneWithoutRegions(op, mapping);
        builder.fill(copy->getRegion(0), from.getArgumentTypes(), [&](ValueRange arguments) {
          mapping.map(from.getArguments(), arguments);
          copyControl(&from.front(), mapping, step, fills);
          builder.clone(*from.front().getTerminator(), mapping);
        });
      } else if (isa<tile::GroupTableOp, tile::FindGroupOp>(op) ||
                 (op.getNumResults() == 1 && op.getResult(0).getType().isIntOrFloat())) {
        builder.clone(op, mapping);
      }
    }
  }

  pipe::RoleOp addRole(StringRef name, int64_t warps, Step step, MutableArrayRef<Feed> fills = {}) {
    auto role = pipe::RoleOp::create(builder, name, warps);
    IRMapping mapping;
    builder.fill(role.getRegion(), {},
                 [&](ValueRange) { copyControl(consumers.getBody(), mapping, step, fills); });
    return role;
  }

  pipe::RoleOp addProducer(StringRef name, ArrayRef<Operation *> work, int64_t warps = 1,
                           MutableArrayRef<Feed> fills = {}) {
    return addRole(
        name, warps, [&](IRMapping &mapping) { feed.produce(builder, work, mapping); }, fills);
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
    for (const Transfers &work : llvm::drop_end(loaders))
      addProducer("loader", work).setSolo(true);
    addProducer("loader", loaders.back(), 1, shortFeeds).setSolo(true);
  }

  /// Prefetches the larger operand, unless its first tile's position depends on data that the
  /// previous kernel may still be writing.
  Transfers choosePrefetches() {
    SetVector<Operation *> fetches;
    loop.walk([&](tile::IssueOp issue) {
      Value operand = schedule.longAxis == tile::kRows ? issue.getLhs() : issue.getRhs();
      fetches.insert(operand.getDefiningOp());
      for (Operation *user : operand.getUsers())
        if (auto write = dyn_cast<tile::WriteOp>(user))
          for (Value source : write.getParentOp().getInputs())
            fetches.insert(source.getDefiningOp());
    });
    // A second loader starts on settled tensors by itself.
    fetches.remove_if([&](Operation *op) {
      return !isa<tile::FetchOp>(op) || (schedule.loaders > 1 && readsOnlySettled(op));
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
      int64_t reach = outer == loops.back() ? schedule.prefetch * gpu::kStep : 1;
      outer.setUpperBound((ahead(outer.getLowerBound()) + reach).min(outer.getUpperBound()));
    }
  }

  const Schedule &schedule;
  pipe::RoleOp consumers;
  scf::ForOp loop;
  Builder builder;
  Feed feed;
  SmallVector<Feed, 0> shortFeeds;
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
