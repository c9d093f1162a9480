// Lets TMA fetch an operand whose rows lie at even steps, such as interleaved gate and up weights.
//
// A tensor map can have any stride, so those rows are a tensor of their own. Later passes see the
// rows of that one, which lie next to each other.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_STRIDEOPERANDS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

constexpr int64_t kLongestStep = 1 << 16;

/// `value` modulo `step`, if that is the same at every point and for all sizes.
std::optional<int64_t> remainderOf(Value value, int64_t step) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return llvm::mod(*constant, step);
  if (knownMultiple(value) % step == 0)
    return 0;
  Operation *op = value.getDefiningOp();
  if (!isa<arith::AddIOp, arith::SubIOp>(op))
    return std::nullopt;
  std::optional<int64_t> lhs = remainderOf(op->getOperand(0), step);
  std::optional<int64_t> rhs = remainderOf(op->getOperand(1), step);
  if (!lhs || !rhs)
    return std::nullopt;
  return llvm::mod(isa<arith::AddIOp>(op) ? *lhs + *rhs : *lhs - *rhs, step);
}

/// `subscript / step`, as `index` plus an offset. The blocks of scales along it are counted in the
/// same rows, which shows their size.
Value divideRows(Value subscript, Value index, int64_t step) {
  Builder builder(subscript.getDefiningOp());
  builder.setInsertionPointAfterValue(subscript);
  IRMapping atZero;
  atZero.map(index, builder.i32(0));
  for (Operation *op : sliceOf(subscript)) {
    if (llvm::none_of(op->getOperands(), [&](Value use) { return atZero.contains(use); }))
      continue;
    auto operands = llvm::map_to_vector(op->getOperands(),
                                        [&](Value use) { return atZero.lookupOrDefault(use); });
    Int lhs = builder(operands[0]);
    atZero.map(op->getResult(0), Value(isa<arith::AddIOp>(op)   ? lhs + operands[1]
                                       : isa<arith::SubIOp>(op) ? lhs - operands[1]
                                                                : lhs * operands[1]));
  }
  Int row = builder(index) + builder(atZero.lookup(subscript)).floorDiv(step);
  for (Operation *user : llvm::to_vector(subscript.getUsers())) {
    auto block = dyn_cast<arith::FloorDivSIOp>(user);
    if (int64_t size = block ? getConstantIntValue(block.getRhs()).value_or(1) : 1;
        size % step == 0)
      block.replaceAllUsesWith(Value(row.floorDiv(size / step)));
  }
  return row;
}

void stride(alg::ContractOp contract, unsigned side) {
  auto load = contract->getOperand(side).getDefiningOp<alg::LoadOp>();
  Variation variation;
  for (size_t axis : llvm::reverse(llvm::seq(load.getSubscripts().size()))) {
    Value subscript = load.getSubscripts()[axis];
    for (Value index : llvm::make_first_range(variation.of(subscript))) {
      int64_t step = variation.slope(subscript, index).value_or(0);
      if (variation.grain(contract->getOperand(1 - side), index) == 1)
        continue;
      // The rows are the operand's last index of its own.
      if (step == 1)
        return;
      if (step < 1 || step > kLongestStep || !findInSlice<alg::LoadOp>(subscript).empty())
        continue;
      std::optional<int64_t> first = remainderOf(subscript, step);
      if (!first)
        continue;
      Builder builder(load);
      auto strided = cast<alg::LoadOp>(builder.clone(*load));
      strided.getSubscriptsMutable()[axis].set(divideRows(subscript, index, step));
      strided.setStrided(ArrayRef<int64_t>{static_cast<int64_t>(axis), step, *first});
      contract->setOperand(side, strided);
      return;
    }
  }
}

struct StrideOperands : impl::StrideOperandsBase<StrideOperands> {
  void runOnOperation() override {
    for (alg::ContractOp contract : collect<alg::ContractOp>(getOperation()))
      for (unsigned side : {0, 1})
        stride(contract, side);
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
