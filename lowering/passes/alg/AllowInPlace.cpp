// Finds, for each output, the inputs whose memory it may take over.

#include "lowering/analysis/InPlace.h"
#include "lowering/passes/alg/Passes.h"

using namespace mlir;

namespace octile::lowering {
#define GEN_PASS_DEF_ALLOWINPLACE
#include "lowering/passes/alg/Passes.h.inc"

namespace {

struct AllowInPlace : impl::AllowInPlaceBase<AllowInPlace> {
  void runOnOperation() override {
    auto tensors = llvm::to_vector(getOperation().getOps<alg::TensorOp>());
    for (alg::TensorOp output : tensors) {
      if (output.getAccess() == alg::Access::Input || output.isWorkspace())
        continue;
      SmallVector<StringRef> names;
      for (alg::TensorOp input : tensors)
        if (input.getAccess() == alg::Access::Input && input.getRank() == output.getRank() &&
            input.getMajor() == output.getMajor() &&
            alg::bitWidth(input.getFormat()) == alg::bitWidth(output.getFormat()) &&
            !input.getByValue() &&
            precedeStores(llvm::map_to_vector(input->getUsers(), llvm::CastTo<alg::LoadOp>),
                          output))
          names.push_back(input.getName());
      output.setInPlaceAttr(OpBuilder(output).getStrArrayAttr(names));
    }
  }
};

} // namespace
} // namespace octile::lowering
