#include "lowering/passes/alg/rewrite/Scales.h"

#include "lowering/analysis/Variation.h"

using namespace mlir;

namespace octile::lowering {

void appendScale(Builder &builder, Value factor, SmallVectorImpl<Value> &scales) {
  Variation variation;
  for (Value &scale : scales) {
    if (std::ranges::is_permutation(variation.of(scale), variation.of(factor))) {
      scale = arith::MulFOp::create(builder, scale, factor);
      return;
    }
  }
  scales.push_back(factor);
}

} // namespace octile::lowering
