// Stream-K: shares the k-blocks of the last wave's tiles among all workers, so that none is idle.
//
// Those tiles' K loops are laid end to end and cut into equal runs, one for each worker. A run is
// no longer than a K loop, so it has at most two segments, and at most one of them stops short of
// its tile's end. The worker does that one first, and deposits its accumulators in the workspace.
// The worker that ends a tile collects the deposits in order. This cannot deadlock: it waits only
// for workers with lower numbers, which started no later and deposit before they wait.

#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SHARELASTWAVE
#include "lowering/passes/tile/Passes.h.inc"

namespace {

bool dependsOnSizesAlone(ValueRange values) {
  return llvm::none_of(values, llvm::IsaPred<BlockArgument>) &&
         llvm::none_of(sliceOf(values), [](Operation *op) {
           return isa<alg::LoadOp>(op) ||
                  llvm::any_of(op->getOperands(), llvm::IsaPred<BlockArgument>);
         });
}

/// What a worker does in one turn of its loop.
struct Segment {
  Int tile;
  /// The pieces of the tile's K loop that it covers.
  Int begin;
  Int end;
  /// The workers from this one up to the present one have had the pieces before `begin`.
  Int firstWorker;
};

class LastWave {
public:
  LastWave(alg::LaunchOp launch, const Schedule &schedule)
      : launch(launch), schedule(schedule), worker(*launch.getOps<tile::WorkerOp>().begin()),
        tiles(*launch.getOps<scf::ForOp>().begin()), steps(tile::findKLoop(launch)),
        builder(worker), grain(std::max(gpu::kStep, schedule.promote)),
        mostWorkers(std::max<int64_t>(1, schedule.sms * schedule.occupancy / schedule.cluster)),
        pieces(countPieces()),
        shortestRun(pieces / Schedule::kMostRuns + Schedule::kDepositPieces) {}

  void run() {
    Int work = builder(worker.getWork()).min(mostWorkers) * pieces.ceilDiv(shortestRun);
    worker.getWorkMutable().set(work.min(mostWorkers));
    Segment segment = dealSegments();
    narrowSum(segment);
    joinSums(segment);
  }

private:
  /// The K loop is cut only at a promotion, so no partial is left over at a cut.
  Int countGrains(Value lower, Value upper) {
    return (builder(upper) - builder(lower).roundDown(grain)).max(0).ceilDiv(grain);
  }

  Int countPieces() {
    if (!dependsOnSizesAlone({steps.getLowerBound(), steps.getUpperBound()}))
      return builder.i32(Schedule::kPiecesOfUnknownSum);
    IRMapping copies;
    auto copy = [&](Value bound) {
      return instantiate(builder, bound, launch.getRegion(), copies);
    };
    Value lower = copy(steps.getLowerBound());
    return countGrains(lower, copy(steps.getUpperBound())).max(1).min(Schedule::kMostPieces);
  }

  /// Makes the loop over tiles take the whole waves, and then a turn for each segment of the run.
  Segment dealSegments() {
    builder.moveTo(tiles);
    Int number = builder(worker.getNumber());
    Int workers = builder(worker.getCount());
    Int left = builder(tiles.getUpperBound()) % workers;
    Int whole = builder(tiles.getUpperBound()) - left;
    Int length = ((left * pieces + workers - 1) / workers).max(shortestRun);
    length = (length + Schedule::kDepositPieces > pieces).select(pieces, length);

    // The run starts `begin` pieces into the tile `first` of the last wave, and may reach the next.
    Int first = number * length / pieces;
    Int begin = number * length - first * pieces;
    Int crosses = (begin + length > pieces) & (first + 1 < left);
    Int turns = (first < left).select(crosses.select(2, 1), 0);
    Int limit = whole + turns * workers;
    Int firstWorker = first * pieces / length;
    tiles.setUpperBound(limit);

    builder.setInsertionPointToStart(tiles.getBody());
    auto uses = llvm::to_vector(llvm::make_pointer_range(tiles.getInductionVar().getUses()));
    Int turn = builder(tiles.getInductionVar());
    Int isWhole = turn < whole;
    Int isNext = turn + workers < limit;
    auto pick = [&](Int::Operand inWhole, Int::Operand inNext, Int::Operand inFirst) {
      return isWhole.select(inWhole, isNext.select(inNext, inFirst));
    };
    Int end = begin + length;
    Segment segment = {.tile = pick(turn, whole + first + 1, whole + first),
                       .begin = pick(0, 0, begin),
                       .end = pick(pieces, end - pieces, end.min(pieces)),
                       .firstWorker = isWhole.select(number, firstWorker)};
    for (OpOperand *use : uses)
      use->set(segment.tile);
    return segment;
  }

  void narrowSum(const Segment &segment) {
    builder.moveTo(steps);
    Int lower = builder(steps.getLowerBound());
    Int upper = builder(steps.getUpperBound());
    Int grains = countGrains(lower, upper);
    auto cut = [&](Int piece) { return lower.roundDown(grain) + piece * grains / pieces * grain; };
    steps.setLowerBound(cut(segment.begin).max(lower));
    steps.setUpperBound(cut(segment.end).min(upper));
  }

  /// Runs the epilogue only where a tile ends, on the sums of all its segments.
  void joinSums(const Segment &segment) {
    SmallVector<Value> parts;
    llvm::copy_if(steps.getResults(), std::back_inserter(parts),
                  [](Value result) { return !result.use_empty(); });
    TypeRange types = ValueRange(parts).getTypes();
    Builder host(launch);
    Value workspace = createWorkspace(
        host, alg::Format::F32,
        {host.i32(mostWorkers * schedule.cluster), host.i32(tile::depositWords(types))});
    auto slotOf = [&](Int number) {
      return schedule.cluster == 1
                 ? number
                 : number * schedule.cluster + tile::RankOp::create(builder).getResult();
    };

    Block *tile = steps->getBlock();
    auto epilogue = llvm::to_vector(llvm::make_pointer_range(
        llvm::make_range(std::next(steps->getIterator()), std::prev(tile->end()))));
    builder.setInsertionPointAfter(steps);
    Int number = builder(worker.getNumber());
    auto collect = [&](Int other, ValueRange sums) -> SmallVector<Value> {
      return tile::CollectOp::create(builder, types, sums, workspace, slotOf(other)).getSums();
    };
    auto finish = [&] {
      IRMapping sums;
      sums.map(parts, builder.loop(segment.firstWorker, number, builder.i32(1), parts, collect));
      for (Operation *op : epilogue)
        builder.clone(*op, sums);
    };
    builder.when(segment.end.equals(pieces), finish,
                 [&] { tile::DepositOp::create(builder, parts, workspace, slotOf(number)); });
    for (Operation *op : llvm::reverse(epilogue))
      op->erase();
  }

  alg::LaunchOp launch;
  const Schedule &schedule;
  tile::WorkerOp worker;
  scf::ForOp tiles;
  scf::ForOp steps;
  Builder builder;
  /// The elements of K between the places where the loop may be cut.
  int64_t grain;
  /// The most workers that the workspace has room for. A larger device gets no more.
  int64_t mostWorkers;
  /// The pieces in each tile's K loop.
  Int pieces;
  Int shortestRun;
};

struct ShareLastWave : impl::ShareLastWaveBase<ShareLastWave> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>())
      if (Schedule schedule = Schedule::of(launch); schedule.stream)
        LastWave(launch, schedule).run();
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
