#include "lowering/passes/tile/tiling/KLoop.h"

#include "lowering/analysis/Operands.h"
#include "lowering/analysis/Reductions.h"
#include "lowering/passes/tile/tiling/Conversions.h"
#include "lowering/schedule/Buffers.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

using gpu::kStep;
using tile::kColumns;
using tile::kRows;

namespace {

/// The body of a loop.
class Step {
public:
  Step(Builder &builder, const Problem &problem, const Schedule &schedule, Variation &variation,
       Range range, std::array<Value, 2> origin, std::array<Value, 2> ends)
      : builder(builder), problem(problem), schedule(schedule), variation(variation), range(range),
        origin(origin), ends(ends) {}

  /// `atOrigin` is `scope` with the rows and the columns at the tile's origin.
  void bringOperands(const TileScope &scope, const TileScope &atOrigin, Int position) {
    TileScope atStep = atOrigin.with(problem.sum.index, position);
    SmallVector<Value> multiplied;
    for (unsigned axis : {kRows, kColumns}) {
      for (Value operand : problem.operands[axis])
        buffers[operand] = isGathered(operand, problem.axes[axis].index)
                               ? gatherRows(operand, axis, scope, position)
                               : fetch(operand, axis, atStep, kStep);
      if (!problem.computed[axis].empty())
        buildConversion(builder, problem, schedule, scope, axis, {origin, position, range},
                        buffers);
      for (Value value : llvm::concat<const Value>(problem.operands[axis], problem.computed[axis]))
        if (isMultiplied(value))
          multiplied.push_back(buffers[value]);
    }
    if (problem.needsMask())
      mask =
          tile::MaskOp::create(builder, multiplied, range.lower - position, range.upper - position);
  }

  void gatherScales(const TileScope &scope, Value position) {
    for (auto [scale, grains] : problem.scales)
      if (!buffers.contains(scale))
        buffers[scale] = gatherScale(scale, grains, scope, position);
    // All transfers come first, as they will share a stage.
    if (mask)
      mask->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
  }

  Value multiply(alg::ContractOp contract, Value accumulator, Offset offset) {
    auto [lhs, rhs] = operandsOf(contract);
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

  /// One step of a short sum. The tensor cores keep its FP32 totals, so nothing is promoted.
  SmallVector<Value> addShortStep(alg::ContractOp contract, TileScope atStep, ValueRange sums) {
    auto [rows, columns] = operandsOf(contract);
    Value lhs = fetch(rows, kRows, atStep, gpu::kShortStep);
    Value rhs = fetch(columns, kColumns, atStep, gpu::kShortStep);
    int64_t length = getConstantIntValue(extentOf(contract.getOver())).value_or(gpu::kShortStep);
    uint64_t depth = llvm::alignTo(std::clamp<int64_t>(length, 1, gpu::kShortStep),
                                   gpu::kMmaBytes / elementBytes(rows));
    SmallVector<Value> next;
    for (auto [offset, sum] : llvm::zip_equal(fragmentOffsets(schedule), sums)) {
      auto type = builder.getType<tile::PendingType>(schedule.mapExtent(kRows), schedule.chunk);
      Value pending = tile::IssueOp::create(builder, type, lhs, rhs, sum,
                                            ArrayRef<int64_t>{0, offset[0], offset[1]}, depth);
      next.push_back(tile::WaitOp::create(builder, sum.getType(), pending));
    }
    return next;
  }

private:
  /// The operand along the rows, and the one along the columns.
  std::pair<Value, Value> operandsOf(alg::ContractOp contract) {
    if (variation.grain(contract.getLhs(), problem.axes[kRows].index) == 1)
      return {contract.getLhs(), contract.getRhs()};
    return {contract.getRhs(), contract.getLhs()};
  }

  bool isMultiplied(Value value) const {
    return llvm::any_of(problem.contracts, [&](alg::ContractOp contract) {
      return contract.getLhs() == value || contract.getRhs() == value;
    });
  }

  tile::OperandType typeOf(alg::LoadOp load, unsigned axis, int64_t depth) {
    return builder.getType<tile::OperandType>(schedule.extent(axis), formatOf(load), depth);
  }

  Value fetch(Value operand, unsigned axis, TileScope &scope, int64_t depth) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    ValueRange subscripts = load.getSubscripts();
    SmallVector<int64_t> box;
    for (auto [place, subscript] : llvm::enumerate(subscripts)) {
      bool isRows = variation.grain(subscript, problem.axes[axis].index) != 0;
      bool isSum = place == alg::declarationOf(load.getTensor()).getMajor();
      box.push_back(isSum ? depth : (isRows ? schedule.extent(axis) : 1));
    }
    bool trimmable = !load.getStrided() && llvm::is_contained(subscripts, problem.axes[axis].index);
    return tile::FetchOp::create(builder, load.getLoc(), typeOf(load, axis, depth),
                                 load.getTensor(), scope.getAll(subscripts), box, /*tail=*/Value(),
                                 trimmable ? findEarlyEnd(axis) : Value(), /*multicast=*/false,
                                 trimmable, load.getStridedAttr());
  }

  /// Where a condition ends the rows that must be read along an axis, or null. A block's reduction
  /// may take in rows that no store writes.
  Value findEarlyEnd(unsigned axis) const {
    return problem.axes[axis].cutEnd && problem.axes[axis].block == 1 ? ends[axis] : Value();
  }

  /// Binds a gathered axis to `row`, and returns whether that row is wanted. One that is not reads
  /// no position of its own, since a routing table may end with the last wanted row.
  Int bindRow(TileScope &scope, unsigned axis, Int row) {
    const Axis &along = problem.axes[axis];
    Int end = builder(findEarlyEnd(axis) ? findEarlyEnd(axis) : extentOf(along.index));
    scope.bind(along.index, row.min(end - 1));
    return row < end;
  }

  Value gatherRows(Value operand, unsigned axis, const TileScope &scope, Value position) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    auto op = tile::GatherOp::create(builder, load.getLoc(), typeOf(load, axis, kStep),
                                     {position, origin[axis]}, /*async=*/true);
    builder.fill(op.getRegion(), op.getOrigin().getTypes(), [&](ValueRange point) {
      TileScope atPoint = scope.with(problem.sum.index, point[0])
                              .with(problem.axes[1 - axis].index, origin[1 - axis]);
      Int wanted = bindRow(atPoint, axis, builder(point[1]));
      SmallVector<Value> subscripts = atPoint.getAll(load.getSubscripts());
      if (DenseI64ArrayAttr strided = load.getStridedAttr())
        subscripts[strided[0]] = builder(subscripts[strided[0]]) * strided[1] + strided[2];
      for (auto [place, subscript, extent] : llvm::enumerate(subscripts, tensor.getShape()))
        if (load.isPadded(place) && place != tensor.getMajor())
          wanted = wanted & (builder(subscript) >= 0) & (builder(subscript) < extent);
      Value element = alg::LoadOp::create(builder, load.getLoc(), tensor, subscripts);
      tile::YieldOp::create(builder, wanted.select(element, builder.f32(0)));
    });
    return op;
  }

  Value gatherScale(Value scale, ScaleGrains grains, const TileScope &scope, Value position) {
    tile::ScalesType type = scalesType(problem, schedule, grains);
    auto op = tile::GatherOp::create(builder, scale.getLoc(), type,
                                     {position, origin[kRows], origin[kColumns]});
    builder.fill(op.getRegion(), op.getOrigin().getTypes(), [&](ValueRange point) {
      TileScope atPoint = scope.with(problem.sum.index, point[0]);
      Int wanted = builder.i1(true);
      for (unsigned axis : {kRows, kColumns}) {
        if (problem.axes[axis].gathered && grains[1 + axis] == 1)
          wanted = wanted & bindRow(atPoint, axis, builder(point[1 + axis]));
        else
          atPoint.bind(problem.axes[axis].index, point[1 + axis]);
      }
      Value value = atPoint.get(scale);
      // A block outside the summed range has a zero partial, but its scale could still be NaN.
      if (int64_t grain = type.getGrains()[0]; grain < kStep && problem.needsMask())
        wanted = wanted & range.meets(builder(point[0]), grain);
      tile::YieldOp::create(builder, wanted.select(value, builder.f32(0)));
    });
    return op;
  }

  Builder &builder;
  const Problem &problem;
  const Schedule &schedule;
  Variation &variation;
  Range range;
  std::array<Value, 2> origin;
  std::array<Value, 2> ends;
  DenseMap<Value, Value> buffers;
  tile::MaskOp mask;
};

} // namespace

SmallVector<Offset> fragmentOffsets(const Schedule &schedule) {
  SmallVector<Offset> offsets;
  for (int64_t row = 0; row < schedule.rows; row += schedule.mapExtent(kRows))
    for (int64_t column = 0; column < schedule.columns; column += schedule.mapExtent(kColumns))
      offsets.push_back({row, column});
  // A warp that has loaded some columns into its registers uses them for all its rows at once.
  if (!schedule.target->hasWgmma)
    std::ranges::stable_sort(offsets, {}, [](Offset offset) { return offset[kColumns]; });
  return offsets;
}

SmallVector<SmallVector<Value>> buildSums(Builder &builder, const Problem &problem,
                                          const Schedule &schedule, Variation &variation,
                                          TileScope scope, std::array<Value, 2> origin,
                                          std::array<Value, 2> ends) {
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
    Step step(builder, problem, schedule, variation, range, origin, ends);
    step.bringOperands(scope, atOrigin, position);
    step.gatherScales(scope, position);
    SmallVector<Value> next;
    for (Offset offset : offsets)
      for (alg::ContractOp contract : problem.contracts)
        next.push_back(step.multiply(contract, accumulators[next.size()], offset));
    return next;
  };
  ValueRange totals =
      builder.loop(range.lower.roundDown(kStep), end, builder.i32(kStep), zeros, body);
  SmallVector<SmallVector<Value>> sums;
  for (; !totals.empty(); totals = totals.drop_front(problem.contracts.size()))
    sums.emplace_back(totals.take_front(problem.contracts.size()));

  for (alg::ContractOp contract : problem.shortSums) {
    builder.setLoc(contract.getLoc());
    atOrigin.hoist({contract.getLhs(), contract.getRhs()}, contract.getOver());
    auto addStep = [&](Int position, ValueRange earlier) {
      return Step(builder, problem, schedule, variation, range, origin, ends)
          .addShortStep(contract, atOrigin.with(contract.getOver(), position), earlier);
    };
    totals =
        builder.loop(builder.i32(0), extentOf(contract.getOver()), builder.i32(gpu::kShortStep),
                     ValueRange(zeros).take_front(offsets.size()), addStep);
    for (auto [ofFragment, total] : llvm::zip_equal(sums, totals))
      ofFragment.push_back(total);
  }
  return sums;
}

} // namespace octile::lowering
