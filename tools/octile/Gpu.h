// Runs a kernel on a workload, on the GPU.

#pragma once

#include "octile/runtime.hpp"
#include "runtime/Device.h"
#include "tools/octile/Workload.h"

namespace octile::cli {

/// The command uses the first GPU that CUDA_VISIBLE_DEVICES leaves.
constexpr int kGpu = 0;

/// Poisoned device memory. It needs a DeviceScope that outlives it.
class DeviceBuffer {
public:
  explicit DeviceBuffer(size_t size);
  ~DeviceBuffer();
  DeviceBuffer(const DeviceBuffer &) = delete;
  DeviceBuffer &operator=(const DeviceBuffer &) = delete;

  void *at(size_t offset) const { return runtime::cuda::pointerTo(address + offset); }
  void upload(std::span<const std::byte> bytes) const;

  const size_t size;
  runtime::cuda::Address address = 0;
};

/// Copies the whole workload to the GPU, launches once, and copies it all back.
void runOnGpu(const Kernel &kernel, Workload &workload, LaunchOptions options);

} // namespace octile::cli
