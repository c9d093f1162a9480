// Runs a lowered kernel on the CPU and checks its synchronisation. docs/simulator.md is the manual.

#pragma once

#include "octile/runtime.h"
#include "runtime/Manifest.h"

#include "mlir/IR/BuiltinOps.h"

#include <functional>

namespace octile::sim {

struct Options {
  /// Picks the interleaving of the warps.
  uint64_t seed = 0;
  /// Few SMs make a small problem go round the persistent loop.
  int64_t smCount = 132;
  /// Told the share of the work that is done, from 0 to 1. Returning false abandons the run.
  std::function<bool(double)> progress = nullptr;
  /// If set, gains the cycles that bank conflicts cost ld.shared, st.shared, ldmatrix and cp.async.
  int64_t *bankConflicts = nullptr;
  /// As the launch option of that name.
  const int64_t *sizes = nullptr;
};

/// Runs the kernel that `manifest` describes on `tensors`, which are in host memory and in the
/// manifest's order. `module` holds the `thread.launch` of each function that the manifest names.
/// The simulator provides the workspace. Every failure is reported to the context's diagnostic
/// engine.
mlir::LogicalResult simulate(mlir::ModuleOp module, const runtime::Manifest &manifest,
                             llvm::ArrayRef<octile_tensor> tensors, const Options &options = {});

/// Fails, as `simulate` would, if the tensors do not suit the kernel or the problem is past the
/// simulator's limits. It touches no element, so a caller can ask before it makes any data.
mlir::LogicalResult checkLimits(mlir::ModuleOp module, const runtime::Manifest &manifest,
                                llvm::ArrayRef<octile_tensor> tensors, const int64_t *sizes);

} // namespace octile::sim
