#include "lowering/passes/thread/emit/Reductions.h"

#include "lowering/analysis/Running.h"
#include "lowering/support/Combiners.h"
#include "lowering/target/Gpu.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace octile::lowering {

using tile::kColumns;
using tile::kRows;
using tile::Owner;

namespace {

/// Combines a value over each `block` of the layout, into one result for each `grain`.
class Reduction {
public:
  Reduction(Points &points, alg::Combiner combiner, Point block, Point grain)
      : points(points), builder(points.builder), combiner(combiner), block(block),
        results(points.all(grain)) {}

  size_t size() const { return results.size(); }

  Value combine(Value lhs, Value rhs) { return lowering::combine(builder, combiner, lhs, rhs); }

  /// This thread's part of each result.
  SmallVector<Value> inRegisters(Value value) {
    SmallVector<Value> parts;
    for (Point first : results) {
      SmallVector<Value> terms;
      for (Point point : points.all())
        if (holds(first, point, kRows) && holds(first, point, kColumns))
          terms.push_back(points.get(value, point));
      parts.push_back(combineAll(terms));
    }
    return parts;
  }

  /// Completes the results from each thread's parts, and makes them the value of `result`.
  void acrossThreads(SmallVector<Value> parts, Value result) {
    DigitSplit lanes(points.layout, Owner::Lane, block);
    acrossLanes(parts, lanes);
    if (DigitSplit warps(points.layout, Owner::Warp, block); warps.inside.count > 1)
      acrossWarps(parts, lanes, warps);

    // `max` skips NaN, so it gives the identity where there is nothing else.
    for (auto [point, part] : llvm::zip_equal(results, parts))
      points.set(result, point,
                 combiner == alg::Combiner::Max
                     ? combine(part, buildIdentity(builder, combiner, part.getType()))
                     : part);
  }

private:
  bool holds(Point first, Point point, unsigned axis) const {
    return point[axis] / block[axis] == first[axis] / block[axis];
  }

  /// Pairwise, which is more accurate than a chain and has fewer steps that wait for each other.
  Value combineAll(ArrayRef<Value> terms) {
    if (terms.size() == 1)
      return terms.front();
    Value lhs = combineAll(terms.take_front(terms.size() / 2));
    return combine(lhs, combineAll(terms.drop_front(terms.size() / 2)));
  }

  void acrossLanes(MutableArrayRef<Value> parts, const DigitSplit &lanes) {
    // redux.sync takes only whole numbers, and is slower than shuffles on a part of a warp.
    if (parts.front().getType().isInteger() && lanes.inside.count == gpu::kLanes) {
      for (Value &part : parts)
        part = thread::ReduxOp::create(builder, combiner, part);
      return;
    }
    for (int64_t bit = 1; bit < gpu::kLanes; bit *= 2)
      if ((lanes.inside.mask() & bit) != 0)
        for (Value &part : parts)
          part = combine(part, thread::ShuffleOp::create(builder, thread::ShuffleKind::Butterfly,
                                                         part, builder.i32(bit)));
  }

  /// The parts of one result lie side by side in shared memory, and every thread reads them all.
  void acrossWarps(MutableArrayRef<Value> parts, const DigitSplit &lanes, const DigitSplit &warps) {
    Thread &thread = points.thread;
    int64_t resultBytes = warps.inside.count * 4;
    int64_t partBytes = warps.outside.count * lanes.outside.count * resultBytes;
    Int place = warps.outside.of(builder, thread.warp) * lanes.outside.count +
                lanes.outside.of(builder, thread.lane);
    Int address = thread.scratch(std::ssize(parts) * partBytes) + place * resultBytes;

    thread.synchronize();
    builder.when(lanes.inside.of(builder, thread.lane).equals(0), [&] {
      Int own = address + warps.inside.of(builder, thread.warp) * 4;
      for (int64_t number = 0; number < std::ssize(parts); ++number)
        thread::StoreSharedOp::create(builder, own + number * partBytes, 4, parts[number]);
    });
    thread.synchronize();

    int64_t unit = std::gcd(resultBytes, gpu::kVectorBytes);
    SmallVector<Type> words(unit / 4, parts.front().getType());
    for (int64_t number = 0; number < std::ssize(parts); ++number) {
      SmallVector<Value> terms;
      for (int64_t start = 0; start < resultBytes; start += unit)
        llvm::append_range(terms, thread::LoadSharedOp::create(
                                      builder, words, address + (number * partBytes + start), unit)
                                      .getWords());
      parts[number] = combineAll(terms);
    }
  }

  Points &points;
  Builder &builder;
  alg::Combiner combiner;
  Point block;
  SmallVector<Point> results;
};

} // namespace

void buildReduce(Points &points, tile::ReduceOp reduce) {
  Reduction reduction(points, reduce.getCombiner(),
                      {reduce.getBlock()[kRows], reduce.getBlock()[kColumns]},
                      points.grainOf(reduce.getResult()));
  SmallVector<Value> parts = reduction.inRegisters(reduce.getValue());
  // Such a tile is one row high, so no other thread has a part.
  if (isRunning(reduce))
    for (auto [point, part] :
         llvm::zip_equal(points.all(points.grainOf(reduce.getResult())), parts))
      part = reduction.combine(points.get(reduce, point), part);
  reduction.acrossThreads(parts, reduce);
}

void buildSweep(Points &points, tile::SweepOp sweep, function_ref<void()> body) {
  Builder &builder = points.builder;
  // What the body takes from outside is built ahead of the loop.
  visitUsedValuesDefinedAbove(sweep.getRegion(), [&](OpOperand *use) {
    for (Point point : points.all(points.grainOf(use->get())))
      points.get(use->get(), point);
  });

  std::optional<uint64_t> axis = sweep.getAxis();
  int64_t stride = axis ? points.layout.getExtent(*axis) : 1;
  Point block = {1, 1};
  block[axis.value_or(kRows)] = stride;
  std::optional<Reduction> reduction;
  SmallVector<Value> identities;
  if (std::optional<alg::Combiner> combiner = sweep.getCombiner()) {
    reduction.emplace(points, *combiner, block, points.grainOf(sweep.getResult()));
    identities.assign(reduction->size(),
                      buildIdentity(builder, *combiner, sweep.getResult().getType()));
  }

  size_t results = identities.size();
  SmallVector<std::pair<Value, Point>> totals;
  for (tile::ReduceOp reduce : sweep.getOps<tile::ReduceOp>()) {
    if (!isRunning(reduce))
      continue;
    for (Point point : points.all(points.grainOf(reduce.getResult()))) {
      totals.emplace_back(reduce, point);
      identities.push_back(buildIdentity(builder, reduce.getCombiner(), reduce.getType()));
    }
  }

  auto step = [&](Int origin, ValueRange carried) {
    Points::Nested nested(points);
    for (auto [total, earlier] : llvm::zip_equal(totals, carried.drop_front(results)))
      points.set(total.first, total.second, earlier);
    if (axis)
      points.place(sweep.getBody()->getArgument(0), *axis, origin);
    else
      points.set(sweep.getBody()->getArgument(0), {}, origin);
    body();
    SmallVector<Value> parts;
    if (reduction)
      parts = reduction->inRegisters(sweep.getBody()->getTerminator()->getOperand(0));
    for (auto [part, earlier] : llvm::zip_first(parts, carried))
      part = reduction->combine(earlier, part);
    for (auto [total, point] : totals)
      parts.push_back(points.get(total, point));
    return parts;
  };
  Value lower = points.get(sweep.getLower(), {});
  Value upper = points.get(sweep.getUpper(), {});
  ValueRange parts = builder.loop(lower, upper, builder.i32(stride), identities, step);
  if (reduction)
    reduction->acrossThreads(parts.take_front(results), sweep.getResult());
}

} // namespace octile::lowering
