// A compiled kernel that can run on any of the process's GPUs.

#pragma once

#include "runtime/Module.h"

#include <list>

namespace octile::runtime {

/// Safe to share between threads. Each method throws an Error when it fails.
class Kernel {
public:
  /// Reads the manifest. The driver is not opened until the kernel is prepared or launched.
  explicit Kernel(Artifact compiled);

  void prepare(int device) const;
  void launch(std::span<const octile_tensor> arguments, const octile_launch_options &options) const;

  const Artifact artifact;
  const Manifest manifest;

private:
  const Module &moduleIn(const DeviceScope &scope, int device) const;

  mutable std::mutex mutex;
  /// One for each context that the kernel has run in.
  mutable std::list<Module> modules;
};

} // namespace octile::runtime
