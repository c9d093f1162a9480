// GPUs and their contexts.

#pragma once

#include "runtime/Driver.h"

#include <optional>

namespace octile::runtime {

/// The device of the thread's current context, or 0 if it has none.
int currentDevice();

/// Whether the thread's current context has this id.
bool isCurrent(unsigned long long contextId);

/// The device that can reach an address, or nothing for memory that the driver does not know.
std::optional<int> deviceOf(const void *address);

int deviceAttribute(int device, cuda::DeviceAttribute attribute);

/// Throws an Error unless the device exists and can run one of the targets.
octile_device_info queryDevice(int device);

/// While it lives, the current context is on `device`: the caller's own if that is there, or else
/// the primary context, which the CUDA runtime and PyTorch use too.
class DeviceScope {
public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope &) = delete;
  DeviceScope &operator=(const DeviceScope &) = delete;

  /// Unlike its handle, a context's id is never used again after a reset.
  unsigned long long contextId() const;

private:
  cuda::Context context = nullptr;
  bool pushed = false;
};

/// While it lives, the thread may load code and allocate without ending a graph's capture.
class RelaxedCapture {
public:
  RelaxedCapture() { cuda::driver().exchangeCaptureMode(&mode); }
  ~RelaxedCapture() { cuda::driver().exchangeCaptureMode(&mode); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  RelaxedCapture &operator=(const RelaxedCapture &) = delete;

private:
  cuda::CaptureMode mode = cuda::CaptureMode::Relaxed;
};

} // namespace octile::runtime
