// Plans a conditional variant for sizes at which it runs.

#include "lowering/analysis/Typical.h"
#include "lowering/passes/alg/Passes.h"
#include "lowering/schedule/variants/Sweep.h"
#include "lowering/support/Expressions.h"

#include <cmath>

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_HINTCONDITIONS
#include "lowering/passes/alg/Passes.h.inc"

namespace {

/// The values at which the conditions are likely to change, the nearest to `typical` first.
SmallVector<int64_t> valuesToTry(ValueRange conditions, int64_t typical) {
  SmallVector<int64_t> values;
  for (arith::ConstantIntOp constant : findInSlice<arith::ConstantIntOp>(conditions))
    values.append({constant.value() - 1, constant.value(), constant.value() + 1});
  for (int64_t power = 1; power <= INT32_MAX; power *= 2)
    values.push_back(power);
  llvm::erase_if(values, [](int64_t value) { return value < 1 || value > INT32_MAX; });
  auto distance = [&](int64_t value) { return std::abs(std::log(real(value) / real(typical))); };
  std::ranges::stable_sort(values, {}, distance);
  return values;
}

struct HintConditions : impl::HintConditionsBase<HintConditions> {
  void runOnOperation() override {
    alg::KernelOp kernel = getOperation();
    SmallVector<Value> conditions;
    for (alg::WhenOp when : kernel.getOps<alg::WhenOp>())
      conditions.push_back(when.getCondition());
    auto holds = [&] {
      return llvm::all_of(conditions, [](Value condition) { return typicalValue(condition) != 0; });
    };
    if (holds())
      return;
    DictionaryAttr given = kernel.getHintsAttr();
    for (alg::SizeOp size : findInSlice<alg::SizeOp>(conditions)) {
      for (int64_t value : valuesToTry(conditions, std::max<int64_t>(typicalValue(size), 1))) {
        Sweep{size.getName().str()}.planFor(kernel, value);
        if (holds())
          return;
      }
      kernel.setHintsAttr(given);
    }
  }
};

} // namespace
} // namespace octile::lowering
