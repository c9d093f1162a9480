// What differs between the kinds of GPU that Octile compiles for. Gpu.h has what they share.

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

#include <array>

namespace octile::lowering {

struct Target {
  /// As PTX spells it.
  llvm::StringLiteral name;

  /// Without TMA, threads copy operands by cp.async and store outputs from their registers.
  bool hasTma = false;
  /// Without WGMMA, each warp loads its operands into registers and multiplies them by mma.sync.
  bool hasWgmma = false;
  bool hasClusters = false;
  bool hasDependentLaunch = false;
  /// Whether setmaxnreg can move registers from producers to consumers.
  bool movesRegisters = false;
  bool hasVectorAtomics = false;
  /// Whether a wait on an mbarrier can suspend its thread, rather than only test the barrier.
  bool hasTryWait = false;

  int64_t sharedPerSm = 0;
  int64_t warpsPerSm = 0;
  /// The FP8 multiplications of one SM's tensor cores in a cycle.
  double multipliesPerCycle = 0;
  /// The clock that a device sustains at that rate.
  double cyclesPerMicrosecond = 0;

  /// The card that is planned for if none is named: its SMs, and the gigabytes a second that its
  /// memory sustains.
  int64_t smCount = 0;
  int64_t bandwidth = 0;

  /// The shared memory of each of `occupancy` CTAs on an SM. The driver reserves 1 KiB for each.
  constexpr int64_t sharedLimit(int64_t occupancy) const { return sharedPerSm / occupancy - 1024; }
  /// The FP8 multiplications of one SM in a microsecond.
  constexpr double peakMultiplies() const { return multipliesPerCycle * cyclesPerMicrosecond; }

  /// Null if there is no such target.
  static const Target *named(llvm::StringRef name);
  /// The target of the kernel that is, or holds, `op`. A kernel that names none is for Hopper.
  static const Target &of(mlir::Operation *op);
  /// The same for a module, whose kernels all have one target.
  static const Target &ofKernelsIn(mlir::Operation *module);
  void attachToKernelsIn(mlir::Operation *module) const;

  static constexpr llvm::StringLiteral kAttribute = "target";
};

inline constexpr std::array kTargets = {
    // An H100 SXM.
    Target{.name = "sm_90a",
           .hasTma = true,
           .hasWgmma = true,
           .hasClusters = true,
           .hasDependentLaunch = true,
           .movesRegisters = true,
           .hasVectorAtomics = true,
           .hasTryWait = true,
           .sharedPerSm = 228L * 1024,
           .warpsPerSm = 64,
           .multipliesPerCycle = 4096,
           .cyclesPerMicrosecond = 1500,
           .smCount = 132,
           .bandwidth = 3100},
    // The published figures of an L40S. A GeForce card multiplies at half the rate.
    Target{.name = "sm_89",
           .sharedPerSm = 100L * 1024,
           .warpsPerSm = 48,
           .multipliesPerCycle = 1024,
           .cyclesPerMicrosecond = 2520,
           .smCount = 142,
           .bandwidth = 800},
};

inline constexpr const Target &kHopper = kTargets[0];
inline constexpr const Target &kAda = kTargets[1];

inline const Target *Target::named(llvm::StringRef name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return &target;
  return nullptr;
}

inline const Target &Target::of(mlir::Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto name = op->getDiscardableAttr(kAttribute))
      if (auto text = mlir::dyn_cast<mlir::StringAttr>(name); text && named(text))
        return *named(text);
  return kHopper;
}

inline const Target &Target::ofKernelsIn(mlir::Operation *module) {
  mlir::Block &kernels = module->getRegion(0).front();
  return of(kernels.empty() ? module : &kernels.front());
}

inline void Target::attachToKernelsIn(mlir::Operation *module) const {
  if (this == &kHopper)
    return;
  for (mlir::Operation &kernel : module->getRegion(0).front())
    kernel.setDiscardableAttr(kAttribute, mlir::StringAttr::get(module->getContext(), name));
}

} // namespace octile::lowering
