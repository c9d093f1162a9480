#include "lowering/analysis/Work.h"

#include "lowering/analysis/Typical.h"
#include "lowering/support/Expressions.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace octile::lowering {

double typicalPoints(const Grains &grains, int64_t shared) {
  double points = 1;
  for (auto [index, grain] : grains)
    points *= static_cast<double>(
        llvm::divideCeilSigned(typicalValue(extentOf(index)), std::min(grain, shared)));
  return points;
}

bool isPairwise(alg::ReduceOp reduce, Value row) {
  Variation variation;
  auto changesWithBoth = [&](alg::LoadOp load) {
    return variation.grain(load, row) == 1 && llvm::any_of(reduce.getOver(), [&](Value index) {
             return variation.grain(load, index) == 1;
           });
  };
  return variation.grain(reduce, row) == 1 && !llvm::is_contained(reduce.getOver(), row) &&
         findInSlice<alg::ContractOp>(reduce.getValue()).empty() &&
         llvm::none_of(findInSlice<alg::LoadOp>(reduce->getOperands()), changesWithBoth);
}

bool isPairwise(alg::ReduceOp reduce) {
  Variation variation;
  return llvm::any_of(llvm::make_first_range(variation.of(reduce)),
                      [&](Value row) { return isPairwise(reduce, row); });
}

/// About what ptxas makes of an op. An access also clamps its subscripts and builds its address.
static double instructionsOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, double>(op)
      .Case<alg::IndexOp, arith::ConstantOp, arith::AndIOp, arith::OrIOp, arith::NegFOp,
            math::AbsFOp>([](auto) { return 0; })
      .Case<alg::LoadOp, alg::StoreOp>(
          [](auto access) { return 1 + 4 * static_cast<double>(access.getSubscripts().size()); })
      .Case(
          [](arith::FloorDivSIOp divide) { return getConstantIntValue(divide.getRhs()) ? 2 : 24; })
      .Case<arith::DivFOp, math::ExpOp, math::Exp2Op, math::Log2Op, math::SqrtOp, math::RsqrtOp>(
          [](auto) { return 4; })
      .Case<math::ErfOp, math::TanhOp, math::SinOp, math::CosOp>([](auto) { return 16; })
      .Default([](auto) { return 1; });
}

Work measureWork(alg::LaunchOp launch, Value rows, Value columns) {
  Variation variation;
  Work work;
  for (Operation &op : *launch.getBody()) {
    Grains grains = variation.ofAll(op.getOperands());
    double count = instructionsOf(&op);
    for (alg::FoldOp fold : launch.getOps<alg::FoldOp>())
      if (grains.contains(fold.getOver()))
        count *= static_cast<double>(typicalValue(extentOf(fold.getOver()), kTypicalGroups));
    bool down = grains.lookup(rows) == 1;
    bool across = grains.lookup(columns) == 1;
    // Neighbouring points share an access.
    if (down && across)
      work.perPoint += isa<alg::LoadOp, alg::StoreOp>(op) ? count / 4 : count;
    else if (down || across)
      (down ? work.perRow : work.perColumn) += count;
  }
  return work;
}

} // namespace octile::lowering
