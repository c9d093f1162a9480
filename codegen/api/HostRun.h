// Runs a compilation on tensors in host memory: random inputs, the simulator and the reference.
//
// A failure is reported to the compilation's diagnostics.

#pragma once

#include "codegen/api/Compilation.h"
#include "codegen/sim/Simulator.h"

namespace octile::codegen {

struct HostCall {
  std::span<const octile_tensor> tensors;
  /// As the launch option of that name.
  const int64_t *sizes;
};

bool fillInputs(Compilation &compilation, HostCall call, uint64_t seed);

/// Whether `simulate` would take tensors of these shapes. It touches no element.
bool canSimulate(Compilation &compilation, HostCall call);

bool simulate(Compilation &compilation, HostCall call, sim::Options options);

/// What made a result. The simulator adds in FP32, so it is held to a tighter bound.
enum class Device : uint8_t { Gpu, Simulator };

/// The report on each output, if all of them agree with the reference.
std::optional<std::string> checkOutputs(Compilation &compilation, HostCall before, HostCall after,
                                        Device device);

} // namespace octile::codegen
