// The bytecode of the sm89 ops.

#include "codegen/sim/Decode.h"
#include "lowering/dialects/sm89/Sm89.h"

using namespace mlir;

namespace octile::sim {

bool decodeSm89(Operation *op, Assembler &code) {
  if (auto load = dyn_cast<sm89::LoadMatrixOp>(op)) {
    code.emit(op, Opcode::LoadMatrix, Value(), load.getAddress(), load.getWords()).immediate = 16;
    return true;
  }
  auto mma = dyn_cast<sm89::MmaOp>(op);
  if (!mma)
    return isa<sm89::KeepOrderOp, sm89::FenceOp>(op);
  SmallVector<Value> list = mma.getOperands();
  llvm::append_range(list, mma.getSums());
  code.emit(op, Opcode::Mma, Value(), {}, list).formats = {formatOf(mma.getLhsFormat()),
                                                           formatOf(mma.getRhsFormat())};
  return true;
}

} // namespace octile::sim
