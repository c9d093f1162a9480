#include "lowering/passes/tile/tiling/KLoop.h"

#include "lowering/schedule/Buffers.h"
#include "lowering/target/Hopper.h"

using namespace mlir;

namespace octile::lowering {

using hopper::kStep;
using tile::kColumns;
using tile::kRows;

namespace {

/// The body of the loop.
class Step {
public:
  Step(Builder &builder, const Problem &problem, const Schedule &schedule, Variation &variation,
       Range range)
      : builder(builder), problem(problem), schedule(schedule), variation(variation), range(range) {
  }

  void fetchOperands(TileScope scope, Int position) {
    SmallVector<Value> fetched;
    for (unsigned axis : {kRows, kColumns})
      for (Value operand : problem.operands[axis])
        buffers[operand] = fetched.emplace_back(fetch(operand, axis, scope));
    if (problem.needsMask())
      mask = tile::MaskOp::create(builder, fetched, range.lower - position, range.upper - position);
  }

  void gatherScales(const TileScope &scope, ValueRange origin) {
    for (auto [scale, grains] : problem.scales)
      buffers[scale] = gather(scale, scalesType(problem, schedule, grains), scope, origin);
    // All transfers come first, as they will share a stage.
    if (mask)
      mask->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
  }

  Value multiply(alg::ContractOp contract, Value accumulator, Offset offset) {
    Value lhs = contract.getLhs();
    Value rhs = contract.getRhs();
    if (!problem.operands[kRows].contains(lhs))
      std::swap(lhs, rhs);
    SmallVector<Value> scales;
    SmallVector<bool> fine;
    for (Value scale : contract.getScales()) {
      ScaleGrains grains = problem.scales.lookup(scale);
      scales.push_back(buffers[scale]);
      fine.push_back(grains[1 + kRows] == 1 || grains[1 + kColumns] == 1);
    }
    return tile::MmaOp::create(builder, contract.getLoc(), accumulator, buffers[lhs], buffers[rhs],
                               scales, offset, fine);
  }

private:
  Value fetch(Value operand, unsigned axis, TileScope &scope) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    ValueRange subscripts = load.getSubscripts();
    SmallVector<int64_t> box;
    for (auto [place, subscript] : llvm::enumerate(subscripts)) {
      bool isRows = variation.grain(subscript, problem.axes[axis].index) != 0;
      bool isSum = place == alg::declarationOf(load.getTensor()).getMajor();
      box.push_back(isSum ? kStep : (isRows ? schedule.extent(axis) : 1));
    }
    auto type = builder.getType<tile::OperandType>(schedule.extent(axis),
                                                   load.getTensor().getType().getFormat());
    return tile::FetchOp::create(builder, load.getLoc(), type, load.getTensor(),
                                 scope.getAll(subscripts), box,
                                 /*tail=*/Value(),
                                 /*multicast=*/false,
                                 /*trimmable=*/!load.getStrided() &&
                                     llvm::is_contained(subscripts, problem.axes[axis].index),
                                 load.getStridedAttr());
  }

  Value gather(Value scale, tile::ScalesType type, const TileScope &scope, ValueRange origin) {
    auto op = tile::GatherOp::create(builder, scale.getLoc(), type, origin);
    builder.fill(op.getRegion(), origin.getTypes(), [&](ValueRange point) {
      Value value = scope.with(problem.sum.index, point[0])
                        .with(problem.axes[kRows].index, point[1])
                        .with(problem.axes[kColumns].index, point[2])
                        .get(scale);
      // A block outside the summed range has a zero partial, but its scale could still be NaN.
      if (int64_t grain = type.getGrains()[0]; grain < kStep && problem.needsMask())
        value = range.meets(builder(point[0]), grain).select(value, builder.f32(0));
      tile::YieldOp::create(builder, value);
    });
    return op;
  }

  Builder &builder;
  const Problem &problem;
  const Schedule &schedule;
  Variation &variation;
  Range range;
  DenseMap<Value, Value> buffers;
  tile::MaskOp mask;
};

} // namespace

SmallVector<Offset> fragmentOffsets(const Schedule &schedule) {
  SmallVector<Offset> offsets;
  for (int64_t row = 0; row < schedule.rows; row += schedule.mapExtent(kRows))
    for (int64_t column = 0; column < schedule.columns; column += schedule.mapExtent(kColumns))
      offsets.push_back({row, column});
  return offsets;
}

ValueRange buildKLoop(Builder &builder, const Problem &problem, const Schedule &schedule,
                      Variation &variation, TileScope scope, std::array<Value, 2> origin) {
  alg::ContractOp first = problem.contracts.front();
  builder.setLoc(first.getLoc());
  Value index = problem.sum.index;
  Range range = scope.rangeOf(index, first.getConditions());
  Int end = problem.sum.cutStart ? (range.lower < range.upper).select(range.upper, 0) : range.upper;

  TileScope atOrigin = scope.with(problem.axes[kRows].index, origin[kRows])
                           .with(problem.axes[kColumns].index, origin[kColumns]);
  for (const auto &operands : problem.operands)
    atOrigin.hoist(operands.getArrayRef(), index);

  auto type = builder.getType<tile::FragmentType>(schedule.mapExtent(kRows), schedule.chunk);
  SmallVector<Offset> offsets = fragmentOffsets(schedule);
  SmallVector<Value> zeros(offsets.size() * problem.contracts.size(),
                           tile::ZeroOp::create(builder, type));
  auto body = [&](Int position, ValueRange accumulators) {
    Step step(builder, problem, schedule, variation, range);
    step.fetchOperands(atOrigin.with(index, position), position);
    step.gatherScales(scope, {position, origin[kRows], origin[kColumns]});
    SmallVector<Value> next;
    for (Offset offset : offsets)
      for (alg::ContractOp contract : problem.contracts)
        next.push_back(step.multiply(contract, accumulators[next.size()], offset));
    return next;
  };
  return builder.loop(range.lower.roundDown(kStep), end, builder.i32(kStep), zeros, body);
}

} // namespace octile::lowering
