// Makes a sum of matmuls over further indices, such as attention heads, one K loop.
//
// The new index takes the k-blocks of the first head, then those of the next. A head that ends
// inside a k-block is padded to its end, with the zeros that TMA reads past the contiguous axis.

#include "lowering/analysis/Reductions.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/passes/alg/rewrite/Scales.h"
#include "lowering/passes/alg/rewrite/Workspace.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <deque>

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_MERGESUMS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

using gpu::kStep;

/// A contraction times some other factors.
struct Term {
  alg::ContractOp contract;
  SmallVector<Value> factors;
};

bool hasContract(Value value) { return !findInSlice<alg::ContractOp>(value).empty(); }

/// Takes a product apart, since TMA can bring a scale only if it is one tensor's element.
void appendFactors(Value value, SmallVectorImpl<Value> &factors) {
  // Repeated squaring would double the list at each level.
  constexpr size_t kMostFactors = 8;
  auto product = value.getDefiningOp<arith::MulFOp>();
  if (!product || factors.size() >= kMostFactors)
    return factors.push_back(value);
  for (Value operand : product->getOperands())
    appendFactors(operand, factors);
}

/// Fails unless `value` is such a product, and nothing else needs the contraction.
LogicalResult matchTerm(Value value, Term &term) {
  if (!hasContract(value)) {
    appendFactors(value, term.factors);
    return success();
  }
  Operation *op = value.getDefiningOp();
  if (!value.hasOneUse())
    return failure();
  if (auto contract = dyn_cast<alg::ContractOp>(op))
    return success(!std::exchange(term.contract, contract));
  return success(isa<arith::MulFOp>(op) && succeeded(matchTerm(op->getOperand(0), term)) &&
                 succeeded(matchTerm(op->getOperand(1), term)));
}

/// The size of the blocks of `depth` that `op` counts, if they line up with k-blocks. Otherwise 0.
int64_t blockOf(Operation *op, Value depth) {
  auto block = dyn_cast<arith::FloorDivSIOp>(op);
  int64_t size =
      block && block.getLhs() == depth ? getConstantIntValue(block.getRhs()).value_or(0) : 0;
  return size != 0 && (size % kStep == 0 || kStep % size == 0) ? size : 0;
}

/// One index that stands for several.
class Merged {
public:
  Merged(Builder &builder, ValueRange outer, Value depth) : outer(outer), depth(depth) {
    Int blocks = builder(extentOf(depth)).ceilDiv(kStep);
    Int extent = blocks * kStep;
    for (Value other : outer)
      extent = extent * extentOf(other);
    index = alg::IndexOp::create(builder, nameOf(depth), extent);
    block = builder(index).floorDiv(kStep);
    start = builder(block) % blocks.max(1) * kStep;
    copies.map(depth, Value(builder(start) + (builder(index) - builder(block) * kStep)));
    Int rest = builder(block) / blocks.max(1);
    for (Value other : llvm::reverse(outer.drop_front())) {
      copies.map(other, Value(rest % builder(extentOf(other)).max(1)));
      rest = rest / builder(extentOf(other)).max(1);
    }
    copies.map(outer.front(), Value(rest));
  }

  Value rewrite(Builder &builder, Value value) {
    return instantiate(
        builder, value, *value.getParentRegion(), copies, [&](Operation *op) -> Value {
          if (int64_t size = blockOf(op, depth)) {
            Int first = builder(start) / size;
            return size >= kStep
                       ? first
                       : first + (builder(index).floorDiv(size) - builder(block) * (kStep / size));
          }
          Indices own = indicesOf(op->getResult(0));
          bool varies = own.contains(depth) ||
                        llvm::any_of(outer, [&](Value other) { return own.contains(other); });
          return varies ? Value() : op->getResult(0);
        });
  }

  SmallVector<Value> outer;
  Value depth;
  Value index;

private:
  /// The k-block of `index`, and the value of `depth` at which that starts.
  Value block, start;
  IRMapping copies;
};

class Merging {
public:
  /// Contractions that shared a K loop still do, through `known`.
  Merging(alg::ReduceOp sum, std::deque<Merged> &known) : sum(sum), known(known), builder(sum) {}

  bool canMerge(Value value) {
    if (isa<arith::AddFOp, arith::SubFOp>(value.getDefiningOp()))
      return value.hasOneUse() && llvm::all_of(value.getDefiningOp()->getOperands(),
                                               [&](Value term) { return canMerge(term); });
    Term term;
    if (failed(matchTerm(value, term)) || !term.contract || !term.contract.getConditions().empty())
      return false;
    alg::ContractOp contract = term.contract;
    std::array<Value, 2> axes = axesOf(contract);
    Indices ofOperands = indicesOf({contract.getLhs(), contract.getRhs()});
    auto isOuter = [&](Value index) {
      return ofOperands.contains(index) && !llvm::is_contained(axes, index) &&
             index != contract.getOver();
    };
    return llvm::all_of(sum.getOver(), isOuter) && suitsTma(contract.getLhs(), contract, axes[0]) &&
           suitsTma(contract.getRhs(), contract, axes[1]) &&
           llvm::all_of(contract.getScales(),
                        [&](Value scale) { return hasWholeBlocks(scale, contract.getOver()); }) &&
           llvm::all_of(term.factors, [&](Value factor) {
             return !varies(factor) || canBeScale(factor, contract);
           });
  }

  Value merge(Value value) {
    Operation *op = value.getDefiningOp();
    if (isa<arith::AddFOp, arith::SubFOp>(op)) {
      IRMapping terms;
      for (Value term : op->getOperands())
        terms.map(term, merge(term));
      return builder.clone(*op, terms)->getResult(0);
    }
    Term term;
    std::ignore = matchTerm(value, term);
    Merged &merged = mergedIndex(term.contract.getOver());
    SmallVector<Value> scales;
    for (Value scale : term.contract.getScales())
      appendScale(builder, merged.rewrite(builder, scale), scales);
    for (Value factor : term.factors) {
      if (!varies(factor))
        continue;
      // A scale that the kernel computes, as a quantiser does, comes from an earlier launch.
      bool isComputed = llvm::any_of(sliceOf(factor), isReduction);
      appendScale(builder, merged.rewrite(builder, isComputed ? throughWorkspace(factor) : factor),
                  scales);
    }
    Value lhs = merged.rewrite(builder, term.contract.getLhs());
    Value rhs = merged.rewrite(builder, term.contract.getRhs());
    Value total = alg::ContractOp::create(builder, term.contract.getLoc(), lhs, rhs, merged.index,
                                          scales, ValueRange());
    for (Value factor : term.factors)
      if (!varies(factor))
        total = arith::MulFOp::create(builder, total, factor);
    return total;
  }

private:
  bool varies(Value value) {
    return llvm::any_of(sum.getOver(),
                        [&](Value index) { return variation.grain(value, index) != 0; });
  }

  /// A head that ends inside a k-block needs zeros there, which only the tensor's edge gives.
  bool suitsTma(Value operand, alg::ContractOp contract, Value rows) {
    auto load = operand.getDefiningOp<alg::LoadOp>();
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    bool gathered = isGathered(operand, rows);
    auto isLoadedAlongBox = [&](Value subscript) {
      return (varies(subscript) || (!gathered && variation.grain(subscript, rows) != 0)) &&
             !findInSlice<alg::LoadOp>(subscript).empty();
    };
    Value depth = contract.getOver();
    bool endsAtEdge = load.getSubscripts()[tensor.getMajor()] == depth &&
                      tensor.getShape()[tensor.getMajor()] == extentOf(depth);
    return load.getPadded() == 0 && (endsAtEdge || knownMultiple(extentOf(depth)) % kStep == 0) &&
           llvm::none_of(load.getSubscripts(), isLoadedAlongBox);
  }

  static bool hasWholeBlocks(Value scale, Value depth) {
    return llvm::all_of(sliceOf(scale), [&](Operation *op) {
      return !llvm::is_contained(op->getOperands(), depth) || blockOf(op, depth) != 0;
    });
  }

  /// A scale's buffer has an entry for each row or for each column, but not for each point.
  bool canBeScale(Value factor, alg::ContractOp contract) {
    return variation.grain(factor, contract.getOver()) == 0 &&
           llvm::any_of(axesOf(contract), [&](Value axis) {
             return variation.grain(factor, axis) % gpu::kMmaDepth == 0;
           });
  }

  Merged &mergedIndex(Value depth) {
    for (Merged &merged : known)
      if (merged.depth == depth && llvm::equal(merged.outer, sum.getOver()))
        return merged;
    return known.emplace_back(builder, sum.getOver(), depth);
  }

  alg::ReduceOp sum;
  std::deque<Merged> &known;
  Builder builder;
  Variation variation;
};

struct MergeSums : impl::MergeSumsBase<MergeSums> {
  void runOnOperation() override {
    std::deque<Merged> known;
    for (alg::ReduceOp sum : collect<alg::ReduceOp>(getOperation())) {
      Merging merging(sum, known);
      if (sum.getCombiner() == alg::Combiner::Sum && sum.getWithin().empty() &&
          sum.getConditions().empty() && merging.canMerge(sum.getValue()))
        sum.replaceAllUsesWith(merging.merge(sum.getValue()));
    }
    eraseDeadOps(getOperation());
  }
};

} // namespace
} // namespace octile::lowering
