// Splits each tile.mma into an unscaled partial sum on the tensor cores and its promotion to FP32.
//
// Scales are loaded ahead of the product and used after it, so that nothing waits for them. The
// order in which they are multiplied follows the spec alone, so that every schedule rounds alike.

#include "lowering/passes/tile/Passes.h"
#include "lowering/schedule/Registers.h"
#include "lowering/support/Builder.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_INSERTPROMOTION
#include "lowering/passes/tile/Passes.h.inc"

using gpu::kStep;

namespace {

using Factor = SmallVector<Value, 2>;

/// A fine scale, which has an entry for each row or column, is applied as a factor of its own.
/// Coarse scales have few entries, so they are multiplied into the first factor.
SmallVector<Factor> groupScales(tile::MmaOp mma) {
  SmallVector<Factor> factors;
  for (auto [scale, fine] : llvm::zip_equal(mma.getScales(), mma.getFine()))
    if (fine)
      factors.push_back({scale});
  for (auto [scale, fine] : llvm::zip_equal(mma.getScales(), mma.getFine()))
    if (!fine)
      (factors.empty() ? factors.emplace_back() : factors.front()).push_back(scale);
  return factors;
}

class Promotion {
public:
  explicit Promotion(tile::MmaOp mma) : mma(mma), builder(mma), factors(groupScales(mma)) {}

  /// Promotes every `interval` elements, for an interval that divides a k-block.
  Value withinStep(int64_t interval) {
    Value accumulator = mma.getAccumulator();
    for (int64_t start = 0; start < kStep; start += interval) {
      DenseMap<Value, Value> early;
      for (Value scale : mma.getScales())
        if (!isWide(scale))
          early[scale] = read(scale, start);
      Value pending = issue(start, interval, {});
      accumulator = promote(accumulator, wait(pending), early, start);
    }
    return accumulator;
  }

  Value never() { return wait(issue(0, kStep, mma.getAccumulator())); }

  /// Adds the k-block to `partial`, and promotes that if `due`. Returns the next value of both.
  ValueRange acrossSteps(Value partial, Value due) {
    partial = wait(issue(0, kStep, partial));
    auto branch = scf::IfOp::create(builder, TypeRange{mma.getType(), mma.getType()}, due, true);
    builder.setInsertionPointToStart(branch.thenBlock());
    Value promoted = promote(mma.getAccumulator(), partial, DenseMap<Value, Value>(), 0);
    Value zero = tile::ZeroOp::create(builder, mma.getType());
    scf::YieldOp::create(builder, ValueRange{promoted, zero});
    builder.setInsertionPointToStart(branch.elseBlock());
    scf::YieldOp::create(builder, ValueRange{mma.getAccumulator(), partial});
    return branch.getResults();
  }

private:
  std::array<int64_t, 3> offset(int64_t start) {
    return {start, mma.getOffset()[tile::kRows], mma.getOffset()[tile::kColumns]};
  }

  Value issue(int64_t start, int64_t depth, Value accumulator) {
    auto type =
        builder.getType<tile::PendingType>(mma.getType().getRows(), mma.getType().getColumns());
    return tile::IssueOp::create(builder, type, mma.getLhs(), mma.getRhs(), accumulator,
                                 offset(start), depth);
  }

  Value wait(Value pending) { return tile::WaitOp::create(builder, mma.getType(), pending); }

  bool isWide(Value scale) {
    return mma.getType().getColumns() > kMostEarlyColumns &&
           cast<tile::ScalesType>(scale.getType()).getGrains()[2] < gpu::kMmaColumnStep;
  }

  Value read(Value scale, int64_t start) {
    return tile::ReadOp::create(builder, mma.getType(), scale, offset(start));
  }

  /// `early` has the scales that have been read already.
  Value promote(Value accumulator, Value partial, const DenseMap<Value, Value> &early,
                int64_t start) {
    SmallVector<Value> values;
    for (const Factor &factor : factors) {
      Value product;
      for (Value scale : factor) {
        Value next = early.contains(scale) ? early.at(scale) : read(scale, start);
        product = product ? tile::MultiplyOp::create(builder, product, next) : next;
      }
      values.push_back(product);
    }
    return tile::PromoteOp::create(builder, accumulator, partial, values);
  }

  tile::MmaOp mma;
  Builder builder;
  SmallVector<Factor> factors;
};

/// Makes the loop carry a partial beside each accumulator, for an interval of several k-blocks.
void promoteAcrossSteps(scf::ForOp loop, int64_t interval) {
  IRRewriter rewriter(loop.getContext());
  auto extend = [&](OpBuilder &, Location, ArrayRef<BlockArgument> partials) {
    auto mmas = llvm::to_vector(loop.getOps<tile::MmaOp>());
    Builder builder(mmas.front());
    Int next = builder(loop.getInductionVar()) + kStep;
    Int due = (next % interval).equals(0) | (next >= loop.getUpperBound());
    SmallVector<Value> nextPartials;
    for (auto [mma, partial] : llvm::zip_equal(mmas, partials)) {
      ValueRange results = Promotion(mma).acrossSteps(partial, due);
      mma.replaceAllUsesWith(results.front());
      mma.erase();
      nextPartials.push_back(results.back());
    }
    return nextPartials;
  };
  SmallVector<Value> zeros = loop.getInitArgs();
  (void)loop.replaceWithAdditionalYields(rewriter, zeros, false, extend);
}

struct InsertPromotion : impl::InsertPromotionBase<InsertPromotion> {
  void runOnOperation() override {
    for (alg::LaunchOp launch : getOperation().getOps<alg::LaunchOp>()) {
      int64_t interval = Schedule::of(launch).promote;
      if (interval > kStep) {
        promoteAcrossSteps(tile::findKLoop(launch), interval);
        continue;
      }
      launch.walk([&](tile::MmaOp mma) {
        Promotion promotion(mma);
        mma.replaceAllUsesWith(interval == Schedule::kNever ? promotion.never()
                                                            : promotion.withinStep(interval));
        mma.erase();
      });
    }
  }
};

} // namespace
} // namespace octile::lowering
