// Turns each launch into loops over tiles.
//
// This file builds the nest: the groups, the tiles, and what is the same for a whole tile. The
// folder tiling/ builds what a tile does, which is the K loop and the maps.

#include "lowering/passes/tile/Passes.h"
#include "lowering/passes/tile/tiling/KLoop.h"
#include "lowering/passes/tile/tiling/Maps.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/search/Search.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_TILEKERNEL
#include "lowering/passes/tile/Passes.h.inc"

using tile::kColumns;
using tile::kRows;

namespace {

class Tiling {
public:
  Tiling(alg::LaunchOp launch, const Problem &problem, const Schedule &schedule)
      : problem(problem), schedule(schedule),
        builder(launch.getLoc(), launch.getBody(), launch.getBody()->end()),
        program(llvm::make_pointer_range(*launch.getBody())) {}

  LogicalResult run() {
    TileScope scope(builder, problem, variation);
    if (problem.hasRaggedGroups())
      walkGroups(scope);
    else
      buildTiles(scope, problem.groups);
    for (Operation *op : llvm::reverse(program))
      op->erase();
    return failure(refused);
  }

private:
  /// Each group has its own number of tiles, so it gets its own tile.for_each.
  void walkGroups(TileScope scope) {
    Int count = builder.i32(1);
    for (Value group : problem.groups)
      count = count * extentOf(group);
    builder.loop(builder.i32(0), count, 1, [&](Int number) {
      for (Value group : llvm::reverse(llvm::drop_begin(problem.groups))) {
        scope.bind(group, number % extentOf(group));
        number = number / extentOf(group);
      }
      buildTiles(scope.with(problem.groups.front(), number), {});
    });
  }

  void buildTiles(TileScope scope, ArrayRef<Value> groups) {
    SmallVector<Value> lower(groups.size(), builder.i32(0));
    SmallVector<Value> upper = llvm::map_to_vector(groups, extentOf);
    SmallVector<Value> limits = upper;
    SmallVector<int64_t> steps(groups.size(), 1);
    for (unsigned axis : {kRows, kColumns}) {
      const Axis &along = problem.axes[axis];
      bool tiled = along.index && !along.swept;
      Range range = tiled ? scope.rangeOf(along.index, problem.conditions)
                          : Range{builder.i32(0), builder.i32(1)};
      ends[axis] = range.upper;
      lower.push_back(range.lower.roundDown(startAlignment(problem, schedule, axis)));
      upper.push_back(along.cutStart && tiled ? (range.lower < range.upper).select(range.upper, 0)
                                              : range.upper);
      limits.push_back(tiled ? extentOf(along.index) : Value(range.upper));
      steps.push_back(schedule.extent(axis));
    }
    // A group that is not wanted has no tiles, so that the workers share only those of the others.
    for (Value condition : problem.groupConditions)
      upper.back() = builder(scope.get(condition)).select(upper.back(), 0);
    auto tiles = tile::ForEachOp::create(builder, lower, upper, limits, steps);
    builder.fill(tiles.getRegion(), ValueRange(lower).getTypes(), [&](ValueRange arguments) {
      for (auto [group, position] : llvm::zip_first(groups, arguments))
        scope.bind(group, position);
      std::array<Value, 2> origin;
      for (unsigned axis : {kRows, kColumns})
        origin[axis] = problem.axes[axis].swept ? builder.i32(0) : arguments[groups.size() + axis];
      guardTile(scope, origin);
    });
  }

  int64_t spanOf(unsigned axis) const {
    return schedule.extent(axis) * schedule.clusterAlong(axis);
  }

  /// Whether `value` needs no reduction, and is the same on `rows` rows of a cluster's tiles.
  bool isUniform(Value value, int64_t rows) {
    auto loops = [](Operation *op) {
      return isReduction(op) || (isa<alg::IndexOp>(op) && isFolded(op->getResult(0)));
    };
    if (variation.grain(value, problem.sum.index) != 0 || llvm::any_of(sliceOf(value), loops))
      return false;
    return llvm::all_of(ArrayRef{kRows, kColumns}, [&](unsigned axis) {
      const Axis &along = problem.axes[axis];
      int64_t grain = variation.grain(value, along.index);
      int64_t span = axis == kRows ? rows : spanOf(axis);
      bool aligned = !along.cutStart || startAlignment(problem, schedule, axis) % span == 0;
      bool scattered = along.swept || (axis == kColumns && schedule.spread != 0);
      return grain == 0 || (!scattered && aligned && grain % span == 0);
    });
  }

  /// Computes what is uniform once, and skips the tile if a uniform condition fails.
  void guardTile(TileScope scope, std::array<Value, 2> origin) {
    TileScope atOrigin = scope.with(problem.axes[kRows].index, origin[kRows])
                             .with(problem.axes[kColumns].index, origin[kColumns]);
    auto guards = llvm::filter_to_vector(
        problem.conditions, [&](Value condition) { return isUniform(condition, spanOf(kRows)); });
    Int wanted = builder.i1(true);
    for (Value guard : guards)
      wanted = wanted & atOrigin.get(guard);
    builder.when(wanted, [&] {
      // Only the loads are hoisted, as they are the slow part. Arithmetic on them stays in the
      // maps.
      for (Operation *op : program)
        if (isa<alg::LoadOp>(op) && isUniform(op->getResult(0), spanOf(kRows)))
          scope.bind(op->getResult(0), atOrigin.get(op->getResult(0)));
      if (schedule.skip)
        markWanted(scope, origin, guards);
      buildTile(scope, origin, guards);
    });
  }

  /// Tells each consumer whether its rows are wanted, and adds the conditions that decide it.
  void markWanted(const TileScope &scope, std::array<Value, 2> origin,
                  SmallVectorImpl<Value> &guards) {
    Int row = builder(tile::ConsumerOp::create(builder)) * gpu::kMmaRows + origin[kRows];
    TileScope atRow = scope.with(problem.axes[kRows].index, row)
                          .with(problem.axes[kColumns].index, origin[kColumns]);
    Int wanted = row < ends[kRows];
    for (Value condition : problem.conditions)
      if (!llvm::is_contained(guards, condition) && isUniform(condition, gpu::kMmaRows))
        wanted = wanted & atRow.get(guards.emplace_back(condition));
    tile::WantedOp::create(builder, wanted);
  }

  void buildTile(const TileScope &scope, std::array<Value, 2> origin, ValueRange guards) {
    SmallVector<std::array<Value, 2>> origins;
    for (auto [row, column] : fragmentOffsets(schedule))
      origins.push_back({builder(origin[kRows]) + row, builder(origin[kColumns]) + column});
    SmallVector<SmallVector<Value>> sums(origins.size());
    if (problem.isMatmul())
      sums = buildSums(builder, problem, schedule, variation, scope, origin, ends);
    for (auto [corner, inputs] : llvm::zip_equal(origins, sums))
      refused = refused || failed(buildMap(builder, problem, schedule, variation, scope, corner,
                                           inputs, guards));
  }

  const Problem &problem;
  const Schedule &schedule;
  Builder builder;
  /// The launch's ops before tiling.
  SmallVector<Operation *> program;
  Variation variation;
  /// Where the wanted rows and columns of the present group end.
  std::array<Value, 2> ends;
  bool refused = false;
};

struct TileKernel : impl::TileKernelBase<TileKernel> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      FailureOr<Problem> problem = Problem::analyse(launch);
      Schedule schedule = Schedule::of(launch);
      if (failed(problem) || failed(Tiling(launch, orient(*problem, schedule), schedule).run()))
        return signalPassFailure();
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
