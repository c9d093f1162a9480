#include "lowering/analysis/Typical.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

std::optional<int64_t> findHint(Operation *op, StringRef name) {
  DictionaryAttr hints = op->getParentOfType<alg::KernelOp>().getHintsAttr();
  if (auto hint = hints ? hints.getAs<IntegerAttr>(name) : nullptr)
    return hint.getInt();
  return std::nullopt;
}

int64_t typicalValue(Value value, int64_t fallback) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return *constant;
  Operation *op = value.getDefiningOp();
  if (auto size = dyn_cast<alg::SizeOp>(op))
    return findHint(size, size.getName()).value_or(fallback);
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    operands.push_back(IntegerAttr::get(
        operand.getType(), std::min<int64_t>(typicalValue(operand, fallback), INT32_MAX)));
  SmallVector<OpFoldResult> results;
  if (failed(op->fold(operands, results)) || results.empty())
    return fallback;
  if (auto same = dyn_cast<Value>(results.front()))
    return typicalValue(same, fallback);
  return getConstantIntValue(results.front()).value_or(fallback);
}

} // namespace octile::lowering
