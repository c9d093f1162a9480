// The steps of sweep-size, for a driver that keeps a ladder or compiles one variant of it.

#pragma once

#include "lowering/schedule/variants/Ladder.h"

#include "mlir/IR/BuiltinOps.h"

namespace octile::lowering {

/// For a kernel as the front end builds it. Fails after an error.
mlir::FailureOr<Ladder> planLadder(alg::KernelOp kernel, llvm::StringRef name,
                                   const Options &options);

/// Makes `kernel` the variant for some values of a sweep.
void dedicate(alg::KernelOp kernel, const Service &service);

/// Gives each dedicated kernel but the last its condition. They must be in the order of their
/// first values. A swept index becomes a further size, which the caller has to give. The other
/// kernels, which come first, are kept from the values in `reserved`.
void addConditions(mlir::ModuleOp module, const Sweep &sweep, llvm::ArrayRef<Range> reserved = {});

} // namespace octile::lowering
