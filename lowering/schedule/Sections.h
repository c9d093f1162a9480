// Which launch each directive of a schedule speaks of.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// The directive that starts the section of another matmul, as in `matmul 2`.
constexpr llvm::StringLiteral kSection = "matmul";

/// The launches that a schedule describes: those with a matmul, or else the first that is not a
/// sort's.
llvm::SmallVector<alg::LaunchOp> scheduledLaunches(alg::KernelOp kernel);

/// Fails after an error, if a section names no launch.
mlir::FailureOr<llvm::SmallVector<alg::DirectiveOp>> directivesOf(alg::LaunchOp launch);

} // namespace octile::lowering
