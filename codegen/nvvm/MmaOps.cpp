// Converts the sm89 ops, with which a warp multiplies by itself.

#include "codegen/nvvm/Patterns.h"
#include "lowering/dialects/sm89/Sm89.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace octile::sm89;

namespace octile::codegen {
namespace {

Type structOf(NvvmBuilder &b, Operation *op) {
  return LLVM::LLVMStructType::getLiteral(b.getContext(), llvm::to_vector(op->getResultTypes()));
}

Values loadMatrix(NvvmBuilder &b, LoadMatrixOp op, LoadMatrixOp::Adaptor in) {
  StringAttr name = b.getStringAttr("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16");
  return b.split(LLVM::CallIntrinsicOp::create(b, structOf(b, op), name, b.shared(in.getAddress()))
                     .getResult(0));
}

Values mma(NvvmBuilder &b, MmaOp op, MmaOp::Adaptor in) {
  std::string text = llvm::formatv("mma.sync.aligned.m16n8k{0}.row.col.f32.{1}.{2}.f32 ",
                                   alg::isFp8(op.getLhsFormat()) ? 32 : 16,
                                   alg::stringifyFormat(op.getLhsFormat()),
                                   alg::stringifyFormat(op.getRhsFormat()));
  text += "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};";
  return b.split(
      b.instruction(structOf(b, op), text, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", in.getOperands()));
}

/// ptxas moves nothing past a pmevent, which only a profiler notices.
void keepOrder(NvvmBuilder &b, KeepOrderOp, KeepOrderOp::Adaptor) {
  b.instruction("pmevent 0;", "", {});
}

void fence(NvvmBuilder &b, sm89::FenceOp, sm89::FenceOp::Adaptor) {
  b.instruction("membar.cta;", "~{memory}", {});
}

} // namespace

void addMmaRules(Rules &rules) { rules.addAll(loadMatrix, mma, keepOrder, fence); }

} // namespace octile::codegen
