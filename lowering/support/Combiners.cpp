#include "lowering/support/Combiners.h"

using namespace mlir;

namespace octile::lowering {

Value buildIdentity(Builder &builder, alg::Combiner combiner, Type type) {
  bool adds = combiner == alg::Combiner::Sum;
  if (type.isInteger())
    return builder.i32(adds ? 0 : INT32_MIN);
  return builder.f32(adds ? 0 : std::numeric_limits<float>::lowest());
}

Value combine(Builder &builder, alg::Combiner combiner, Value lhs, Value rhs) {
  bool adds = combiner == alg::Combiner::Sum;
  if (lhs.getType().isInteger())
    return adds ? builder(lhs) + rhs : builder(lhs).max(rhs);
  if (adds)
    return arith::AddFOp::create(builder, lhs, rhs);
  return arith::MaxNumFOp::create(builder, lhs, rhs);
}

Value contribute(Builder &builder, alg::Combiner combiner, Value value, ValueRange conditions) {
  Int counts = builder.i1(true);
  for (Value condition : conditions)
    counts = counts & condition;
  return counts.select(value, buildIdentity(builder, combiner, value.getType()));
}

} // namespace octile::lowering
