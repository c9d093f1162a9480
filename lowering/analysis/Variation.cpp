#include "lowering/analysis/Variation.h"

#include "lowering/dialects/tile/Tile.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <numeric>

using namespace mlir;

namespace octile::lowering {

/// The index that `value` is, if it is one. A sweep's coordinate continues that of its map.
static Value asIndex(Value value) {
  if (value.getDefiningOp<alg::IndexOp>())
    return value;
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *owner = argument ? argument.getOwner()->getParentOp() : nullptr;
  if (auto sweep = dyn_cast_if_present<tile::SweepOp>(owner))
    return sweep.getCoordinate();
  if (isa_and_present<tile::MapOp, tile::GatherOp>(owner) && value.getType().isInteger())
    return value;
  return {};
}

static void merge(Grains &into, const Grains &from) {
  for (auto [index, grain] : from)
    into[index] = std::gcd(into.lookup(index), grain);
}

const Grains &Variation::of(Value value) {
  if (auto known = cache.find(value); known != cache.end())
    return *known->second;
  auto grains = std::make_unique<Grains>(compute(value));
  return *(cache[value] = std::move(grains));
}

Grains Variation::ofAll(ValueRange values) {
  Grains grains;
  for (Value value : values)
    merge(grains, of(value));
  return grains;
}

Grains Variation::compute(Value value) {
  Grains grains;
  if (Value index = asIndex(value)) {
    grains[index] = 1;
    return grains;
  }
  Operation *op = value.getDefiningOp();
  if (!op) {
    if (auto map = dyn_cast<tile::MapOp>(value.getParentBlock()->getParentOp()))
      return ofAll({map.getCoordinate(tile::kRows), map.getCoordinate(tile::kColumns)});
    return grains;
  }

  grains = ofAll(op->getOperands());
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](arith::FloorDivSIOp divide) {
        int64_t divisor = getConstantIntValue(divide.getRhs()).value_or(1);
        auto inner = divide.getLhs().getDefiningOp<arith::FloorDivSIOp>();
        for (auto &[index, grain] : grains) {
          if (slope(divide.getLhs(), index) == 1)
            grain = std::gcd(divisor, knownMultiple(divide.getLhs(), index));
          else if (inner && asIndex(inner.getLhs()) == index)
            grain *= divisor;
        }
      })
      .Case([&](alg::ReduceOp reduce) {
        grains.remove_if(
            [&](auto entry) { return llvm::is_contained(reduce.getOver(), entry.first); });
        merge(grains, ofAll(reduce.getWithin()));
      })
      .Case<alg::ContractOp, alg::FoldOp>([&](auto sum) { grains.erase(sum.getOver()); })
      .Case([&](tile::ReduceOp reduce) {
        auto map = reduce->getParentOfType<tile::MapOp>();
        for (auto [axis, block] : llvm::enumerate(reduce.getBlock()))
          if (block > 1)
            grains[map.getCoordinate(axis)] = block;
      })
      .Case([&](tile::SweepOp sweep) {
        grains = ofAll(sweep.getBody()->getTerminator()->getOperands());
        grains.erase(sweep.getCoordinate());
      });
  return grains;
}

std::optional<int64_t> Variation::slope(Value value, Value index) {
  if (grain(value, index) == 0)
    return 0;
  if (asIndex(value))
    return 1;
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return std::nullopt;
  std::optional<int64_t> lhs = slope(op->getOperand(0), index);
  std::optional<int64_t> rhs = slope(op->getOperand(1), index);
  if (!lhs || !rhs)
    return std::nullopt;
  if (!isa<arith::MulIOp>(op))
    return isa<arith::AddIOp>(op) ? *lhs + *rhs : *lhs - *rhs;
  if (std::optional<int64_t> factor = getConstantIntValue(op->getOperand(*lhs == 0 ? 0 : 1)))
    return *factor * (*lhs + *rhs);
  return std::nullopt;
}

std::optional<unsigned> Variation::findSubscript(ValueRange subscripts, Value index) {
  std::optional<unsigned> found;
  for (auto [place, subscript] : llvm::enumerate(subscripts)) {
    if (grain(subscript, index) == 0)
      continue;
    if (found || slope(subscript, index) != 1)
      return std::nullopt;
    found = place;
  }
  return found;
}

Value Variation::findContiguousIndex(ValueRange values) {
  Value best;
  std::pair<int64_t, unsigned> largest;
  for (alg::LoadOp load : findInSlice<alg::LoadOp>(values)) {
    if (load.getSubscripts().empty())
      continue;
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    std::pair size(llvm::count(llvm::make_second_range(of(load)), 1),
                   alg::bitWidth(tensor.getFormat()));
    Value subscript = load.getSubscripts()[tensor.getMajor()];
    for (Value index : llvm::make_first_range(of(subscript))) {
      if (slope(subscript, index) == 1 && size > largest) {
        best = index;
        largest = size;
      }
    }
  }
  return best;
}

int64_t knownMultiple(Value value, Value zeroed) {
  if (zeroed && asIndex(value) == zeroed)
    return 0;
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return std::abs(*constant);
  auto multiple = [&](Value operand) { return knownMultiple(operand, zeroed); };

  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    unsigned place = argument.getArgNumber();
    if (auto tiles = dyn_cast<tile::ForEachOp>(owner))
      return std::gcd(multiple(tiles.getLower()[place]), tiles.getSteps()[place]);
    if (auto loop = dyn_cast<scf::ForOp>(owner); loop && place == 0)
      return std::gcd(multiple(loop.getLowerBound()), multiple(loop.getStep()));
    return 1;
  }
  Operation *op = value.getDefiningOp();
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return std::gcd(multiple(op->getOperand(0)), multiple(op->getOperand(1)));
  if (isa<arith::MulIOp>(op)) {
    int64_t product = multiple(op->getOperand(0)) * multiple(op->getOperand(1));
    return llvm::isInt<32>(product) ? product : 1;
  }
  if (auto load = dyn_cast<alg::LoadOp>(op))
    return static_cast<int64_t>(alg::declarationOf(load.getTensor()).getMultiple());
  return 1;
}

} // namespace octile::lowering
