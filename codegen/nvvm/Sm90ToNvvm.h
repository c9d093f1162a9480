// sm90-to-nvvm: turns each sm90.launch into a GPU function of the llvm and nvvm dialects.

#pragma once

#include "mlir/Pass/Pass.h"

namespace octile::codegen {

/// Takes a module of kernels at the sm90 level, and leaves only their GPU functions. It refuses any
/// op that LLVM's NVPTX back end is not known to compile.
std::unique_ptr<mlir::Pass> createSm90ToNvvm();

} // namespace octile::codegen
