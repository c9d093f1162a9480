// Lets the equal parts of a tensor share their loads, where it is read across them.
//
// Such a read computes every part, each at an offset of its own, and selects one. Once the sizes
// are fixed, the index can be split into a part's number and a place in it. The parts are then all
// computed at that place, so the halves of a gated gradient load their inputs once.

#include "lowering/analysis/Variation.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/support/Builder.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_SPLITRANGES
#include "lowering/passes/alg/Passes.h.inc"

namespace {

constexpr int64_t kMostParts = 4;

/// `c` if `value` is `index + c`.
std::optional<int64_t> offsetFrom(Value value, Value index) {
  if (value == index)
    return 0;
  Operation *op = value.getDefiningOp();
  if (!isa<arith::AddIOp, arith::SubIOp>(op))
    return std::nullopt;
  bool isSwapped = isa<arith::AddIOp>(op) && getConstantIntValue(op->getOperand(0));
  std::optional<int64_t> inner = offsetFrom(op->getOperand(isSwapped ? 1 : 0), index);
  std::optional<int64_t> step = getConstantIntValue(op->getOperand(isSwapped ? 0 : 1));
  if (!inner || !step)
    return std::nullopt;
  return isa<arith::AddIOp>(op) ? *inner + *step : *inner - *step;
}

/// The value of `index` at which a comparison of it with a constant changes its answer.
std::optional<int64_t> findBoundary(Operation *op, Value index) {
  auto test = dyn_cast<arith::CmpIOp>(op);
  if (!test || !llvm::is_contained({arith::CmpIPredicate::slt, arith::CmpIPredicate::sge},
                                   test.getPredicate()))
    return std::nullopt;
  std::optional<int64_t> offset = offsetFrom(test.getLhs(), index);
  std::optional<int64_t> limit = getConstantIntValue(test.getRhs());
  return offset && limit ? std::optional(*limit - *offset) : std::nullopt;
}

/// The selects whose conditions have such a comparison, and read no tensor.
SmallVector<arith::SelectOp> findSelects(alg::KernelOp kernel, Value index) {
  return llvm::filter_to_vector(kernel.getOps<arith::SelectOp>(), [&](arith::SelectOp select) {
    auto ops = sliceOf(select.getCondition());
    return llvm::none_of(ops, llvm::IsaPred<alg::LoadOp>) &&
           llvm::any_of(ops, [&](Operation *op) { return findBoundary(op, index); });
  });
}

/// The length of the parts that `selects` choose among, or 0 if `index` is not to be split.
int64_t findPartLength(alg::KernelOp kernel, ArrayRef<arith::SelectOp> selects, Value index) {
  int64_t extent = getConstantIntValue(extentOf(index)).value_or(0);
  int64_t length = extent;
  Variation variation;
  SmallVector<Value> tensors;
  for (Operation *op : sliceOf(
           llvm::map_to_vector(selects, [](arith::SelectOp select) -> Value { return select; }))) {
    if (auto reduce = dyn_cast<alg::ReduceOp>(op);
        reduce &&
        (llvm::is_contained(reduce.getOver(), index) || variation.grain(reduce, index) != 0))
      return 0;
    if (isa<alg::ContractOp>(op))
      return 0;
    length = std::gcd(length, findBoundary(op, index).value_or(0));
    if (auto load = dyn_cast<alg::LoadOp>(op); load && variation.grain(load, index) != 0)
      tensors.push_back(load.getTensor());
  }
  if (length >= extent || length * kMostParts < extent ||
      DenseSet<Value>(llvm::from_range, tensors).size() == tensors.size())
    return 0;
  // No block, and no reduction of a whole row, may reach across two parts.
  auto isInside = [&](int64_t block) { return block != 0 && length % block == 0; };
  for (alg::ReduceOp reduce : kernel.getOps<alg::ReduceOp>())
    if (llvm::is_contained(reduce.getOver(), index) &&
        !isInside(variation.ofAll(reduce.getWithin()).lookup(index)))
      return 0;
  for (alg::StoreOp store : kernel.getOps<alg::StoreOp>())
    if (variation.ofAll(store->getOperands()).contains(index) &&
        !isInside(variation.ofAll(store.getSubscripts()).lookup(index)))
      return 0;
  return length;
}

/// `select` in the part of `index` from `start` on, which `place` runs along.
Value buildPart(arith::SelectOp select, Value index, Value place, int64_t start) {
  Builder builder(select);
  Variation variation;
  IRMapping copies;
  for (Operation *op : sliceOf(select.getResult())) {
    Value result = op->getResult(0);
    if (variation.grain(result, index) == 0)
      continue;
    SmallVector<Value> folded;
    if (std::optional<int64_t> offset = offsetFrom(result, index))
      folded = {builder(place) + (start + *offset)};
    else if (std::optional<int64_t> boundary = findBoundary(op, index))
      folded = {builder.i1((start < *boundary) ==
                           (cast<arith::CmpIOp>(op).getPredicate() == arith::CmpIPredicate::slt))};
    else if (failed(builder.tryFold(builder.clone(*op, copies), folded)) || folded.empty())
      continue;
    copies.map(result, folded.front());
  }
  return copies.lookup(select.getResult());
}

/// Returns whether it did.
bool split(alg::KernelOp kernel, alg::IndexOp index) {
  SmallVector<arith::SelectOp> selects = findSelects(kernel, index);
  int64_t length = findPartLength(kernel, selects, index);
  if (length == 0)
    return false;
  int64_t count = *getConstantIntValue(index.getExtent()) / length;
  Builder builder(index);
  Value part = alg::IndexOp::create(builder, (index.getName() + ".part").str(), builder.i32(count));
  Value place = alg::IndexOp::create(builder, index.getName(), builder.i32(length));
  Value whole = builder(part) * length + place;

  // The outermost select goes first, while those inside it still show which part they are for.
  for (arith::SelectOp select : llvm::reverse(selects)) {
    builder.moveTo(select);
    Value chosen = buildPart(select, index, place, 0);
    for (int64_t number = 1; number < count; ++number)
      chosen = builder(part).equals(number).select(buildPart(select, index, place, number * length),
                                                   chosen);
    select.replaceAllUsesWith(chosen);
  }
  for (alg::ReduceOp reduce : kernel.getOps<alg::ReduceOp>())
    for (OpOperand &over : reduce.getOverMutable())
      if (over.get() == index)
        over.set(place);
  index.replaceAllUsesWith(whole);
  eraseDeadOps(kernel);
  IRRewriter rewriter(kernel);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
  return true;
}

struct SplitRanges : impl::SplitRangesBase<SplitRanges> {
  void runOnOperation() override {
    // A second index would multiply the copies.
    for (alg::IndexOp index : collect<alg::IndexOp>(getOperation()))
      if (split(getOperation(), index))
        return;
  }
};

} // namespace
} // namespace octile::lowering
