#include "lowering/analysis/Operands.h"

#include "lowering/analysis/Variation.h"
#include "lowering/support/Expressions.h"
#include "lowering/target/Gpu.h"

using namespace mlir;

namespace octile::lowering {

alg::Format formatOf(Value operand) {
  if (auto round = operand.getDefiningOp<alg::RoundOp>())
    return round.getFormat();
  return operand.getDefiningOp<alg::LoadOp>().getTensor().getType().getFormat();
}

int64_t elementBytes(Value operand) { return alg::bitWidth(formatOf(operand)) / 8; }

bool startsAligned(alg::LoadOp load, Value over) {
  Value subscript = load.getSubscripts()[alg::declarationOf(load.getTensor()).getMajor()];
  return knownMultiple(subscript, over) * elementBytes(load) % gpu::kVectorBytes == 0;
}

bool endsWithSum(alg::LoadOp load, Value over) {
  alg::TensorOp tensor = alg::declarationOf(load.getTensor());
  return load.getSubscripts()[tensor.getMajor()] == over &&
         tensor.getShape()[tensor.getMajor()] == extentOf(over);
}

SmallVector<alg::LoadOp> sourcesOf(Value operand, Value row, Value over) {
  if (!isComputed(operand))
    return {operand.getDefiningOp<alg::LoadOp>()};
  Variation variation;
  return llvm::filter_to_vector(findInSlice<alg::LoadOp>(operand), [&](alg::LoadOp load) {
    alg::TensorOp tensor = alg::declarationOf(load.getTensor());
    ValueRange subscripts = load.getSubscripts();
    std::optional<unsigned> rows = variation.findSubscript(subscripts, row);
    // A loaded offset may pass the edge, where a load is clamped and TMA would give zeros.
    return (alg::operandFormat(load) || tensor.getFormat() == alg::Format::F32) && rows &&
           rows != tensor.getMajor() && tensor.getRank() <= gpu::kTmaMaxRank &&
           variation.findSubscript(subscripts, over) == tensor.getMajor() &&
           startsAligned(load, over) && load.getPadded() == 0 &&
           findInSlice<alg::LoadOp>({subscripts[*rows], subscripts[tensor.getMajor()]}).empty();
  });
}

} // namespace octile::lowering
