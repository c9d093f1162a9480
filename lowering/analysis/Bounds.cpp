#include "lowering/analysis/Bounds.h"

using namespace mlir;

namespace octile::lowering {

std::optional<Bound> matchBound(Value condition, Value index, ValueRange outer,
                                Variation &variation) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare)
    return std::nullopt;
  for (Value other : llvm::make_first_range(variation.of(condition)))
    if (other != index && !llvm::is_contained(outer, other))
      return std::nullopt;

  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = compare.getPredicate();
  if (!llvm::is_contained({slt, sle, sgt, sge}, predicate))
    return std::nullopt;
  Value small = compare.getLhs();
  Value large = compare.getRhs();
  if (predicate == sgt || predicate == sge)
    std::swap(small, large);
  bool strict = predicate == slt || predicate == sgt;

  std::optional<int64_t> smallSlope = variation.slope(small, index);
  std::optional<int64_t> largeSlope = variation.slope(large, index);
  if (!smallSlope || !largeSlope)
    return std::nullopt;
  if (*smallSlope - *largeSlope == 1)
    return Bound{.upper = true, .limit = large, .shifted = small, .plusOne = !strict};
  if (*largeSlope - *smallSlope == 1)
    return Bound{.upper = false, .limit = small, .shifted = large, .plusOne = strict};
  return std::nullopt;
}

} // namespace octile::lowering
