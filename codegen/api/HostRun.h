// Runs a compilation on tensors in host memory: random inputs, the simulator and the reference.
//
// A failure is reported to the compilation's diagnostics.

#pragma once

#include "codegen/api/Compilation.h"
#include "codegen/sim/Simulator.h"

namespace octile::codegen {

using HostTensors = std::span<const octile_tensor>;

bool fillInputs(Compilation &compilation, HostTensors tensors, uint64_t seed);

/// Whether `simulate` would take tensors of these shapes. It touches no element.
bool canSimulate(Compilation &compilation, HostTensors tensors);

bool simulate(Compilation &compilation, HostTensors tensors, const sim::Options &options);

/// What made a result. The simulator adds in FP32, so it is held to a tighter bound.
enum class Device : uint8_t { Gpu, Simulator };

/// The report on each output, if all of them agree with the reference.
std::optional<std::string> checkOutputs(Compilation &compilation, HostTensors before,
                                        HostTensors after, Device device);

} // namespace octile::codegen
