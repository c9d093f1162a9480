// Divides the values of a sweep among a few variants.

#pragma once

#include "lowering/schedule/variants/Sweep.h"

namespace octile::lowering {

constexpr size_t kMostVariants = 16;

struct Ladder {
  Sweep sweep;
  /// What each variant serves, in the order of their first values. Waves fill and empty again as a
  /// size grows, so one schedule is often the best in several ranges.
  std::vector<Ranges> rungs;
};

/// Gives a copy of the kernel with its launches formed for its hints, or null after an error.
using FormLaunches = llvm::function_ref<mlir::OwningOpRef<alg::KernelOp>(alg::KernelOp)>;

/// The fewest variants, up to kMostVariants, with which no value runs much slower than under its
/// own best schedule. Fails after an error.
mlir::FailureOr<Ladder> planLadder(alg::KernelOp kernel, llvm::StringRef name,
                                   FormLaunches formLaunches, const Options &options);

} // namespace octile::lowering
