#include "lowering/passes/tile/tiling/Conversions.h"

#include "lowering/analysis/Operands.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/schedule/Converters.h"
#include "lowering/support/Combiners.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kStep;

namespace {

/// The body of the map, at one element of K.
class Element {
public:
  Element(Builder &builder, const Problem &problem, TileScope scope, const KBlock &block, Int place)
      : builder(builder), problem(problem), scope(std::move(scope)), block(block), place(place),
        overhangs(knownMultiple(extentOf(problem.sum.index)) % kStep != 0) {}

  /// The tensor cores take the whole k-block, so an operand is zero past the end of K.
  Value ofOperand(Value operand) {
    Value value = get(operand.getDefiningOp<alg::RoundOp>().getValue());
    return isInside().select(value, builder.f32(0));
  }

  /// A block outside the summed range has a zero partial, but its scale could still be NaN.
  Value ofScale(Value scale, int64_t grain) {
    if (grain == kStep || !(overhangs || problem.needsMask()))
      return get(scale);
    return block.range.meets(place.roundDown(grain), grain).select(get(scale), builder.f32(0));
  }

private:
  Int isInside() { return overhangs ? place < extentOf(problem.sum.index) : builder.i1(true); }

  Value get(Value value) {
    return scope.get(value, [&](Operation *op) {
      auto reduce = dyn_cast<alg::ReduceOp>(op);
      return reduce ? buildReduce(reduce) : Value();
    });
  }

  Value buildReduce(alg::ReduceOp reduce) {
    Value value = get(reduce.getValue());
    auto conditions = llvm::map_to_vector(reduce.getConditions(),
                                          [&](Value condition) { return get(condition); });
    if (overhangs)
      conditions.push_back(isInside());
    int64_t size = Variation().ofAll(reduce.getWithin()).lookup(problem.sum.index);
    return tile::ReduceOp::create(builder, reduce.getLoc(), reduce.getCombiner(),
                                  contribute(builder, reduce.getCombiner(), value, conditions),
                                  ArrayRef<int64_t>{1, size});
  }

  Builder &builder;
  const Problem &problem;
  TileScope scope;
  const KBlock &block;
  Int place;
  /// Whether the last k-block can reach past the end of K.
  bool overhangs;
};

} // namespace

void buildConversion(Builder &builder, const Problem &problem, const Schedule &schedule,
                     const TileScope &scope, unsigned axis, const KBlock &block,
                     DenseMap<Value, Value> &buffers) {
  const Axis &along = problem.axes[axis];
  int64_t extent = schedule.extent(axis);
  SetVector<Value> sources;
  for (Value value : problem.computed[axis]) {
    Type type;
    if (problem.scales.contains(value)) {
      type = scalesType(problem, schedule, problem.scales.lookup(value));
    } else {
      type = builder.getType<tile::OperandType>(extent, formatOf(value), kStep);
      sources.insert_range(sourcesOf(value, along.index, problem.sum.index));
    }
    buffers[value] = tile::BufferOp::create(builder, value.getLoc(), type);
  }

  auto fill = [&](ValueRange point) {
    Int place = builder(block.position) + point[tile::kColumns];
    TileScope atPoint = scope.with(problem.axes[1 - axis].index, block.origin[1 - axis])
                            .with(along.index, builder(block.origin[axis]) + point[tile::kRows])
                            .with(problem.sum.index, place);
    for (auto [source, element] : llvm::zip_equal(sources, point.drop_front(2)))
      atPoint.bind(source, element);
    Element element(builder, problem, atPoint, block, place);
    for (Value value : problem.computed[axis]) {
      auto scales = dyn_cast<tile::ScalesType>(buffers[value].getType());
      tile::WriteOp::create(builder, value.getLoc(),
                            scales ? element.ofScale(value, scales.getGrains()[0])
                                   : element.ofOperand(value),
                            buffers[value]);
    }
  };
  int64_t slab = slabRows(along, extent);
  builder.loop(builder.i32(0), builder.i32(extent), slab, [&](Int first) {
    auto inputs = llvm::map_to_vector(sources, [&](Value source) { return buffers[source]; });
    auto map = tile::MapOp::create(
        builder, first, builder.i32(0), inputs, ArrayRef<int64_t>{slab, kStep},
        ArrayRef<int64_t>{1, slabVector(along)}, ArrayRef<int64_t>{1, 1}, tile::LayoutAttr());
    SmallVector<Type> types(2, builder.getI32Type());
    types.append(inputs.size(), builder.getF32Type());
    builder.fill(map.getRegion(), types, fill);
  });
}

} // namespace octile::lowering
