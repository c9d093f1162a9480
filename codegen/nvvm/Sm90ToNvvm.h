// sm90-to-nvvm: turns each thread.launch into a GPU function of the llvm and nvvm dialects.

#pragma once

#include "mlir/Pass/Pass.h"

namespace octile::codegen {

/// Takes a module of kernels at the sm90 level, and leaves only their GPU functions. It refuses any
/// op that LLVM's NVPTX back end is not known to compile. Abridged,
///
///     thread.launch "octile_axpy_0_0" work %work(%N : i32) attributes {threads = 128} {
///       %cta = thread.special cta
///     }
///
/// becomes
///
///     llvm.func @octile_axpy_0_0(%N: i32) attributes {nvvm.kernel, nvvm.maxntid = [128, 1, 1]} {
///       %cta = nvvm.read.ptx.sreg.ctaid.x : i32
///     }
std::unique_ptr<mlir::Pass> createSm90ToNvvm();

} // namespace octile::codegen
