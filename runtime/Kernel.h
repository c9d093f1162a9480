// A compiled kernel that can run on any of the process's GPUs.

#pragma once

#include "runtime/Module.h"

#include <functional>
#include <list>
#include <memory>

namespace octile::runtime {

/// Safe to share between threads. Each method throws an Error when it fails.
class Kernel {
public:
  using VariantSource = std::function<std::shared_ptr<const Kernel>(size_t)>;

  /// Reads the manifest. The driver is not opened until the kernel is prepared or launched.
  explicit Kernel(Artifact compiled);
  /// Gets each variant from `source` when it is first needed.
  Kernel(std::string outline, VariantSource source);

  /// The kernel that holds the code for a call: this one, or else one of its variants.
  const Kernel &resolve(std::span<const octile_tensor> arguments, const int64_t *sizes) const;

  void prepare(int device) const;
  /// Loads the code into the scope's context, unless it is there.
  const Module &moduleIn(const DeviceScope &scope, int device) const;
  void launch(std::span<const octile_tensor> arguments, const octile_launch_options &options) const;

  const Artifact artifact;
  const Manifest manifest;

private:
  struct LazyVariant {
    std::mutex mutex;
    std::shared_ptr<const Kernel> kernel;
  };

  const Kernel &variant(size_t index) const;

  VariantSource source;
  mutable std::vector<LazyVariant> lazyVariants;
  mutable std::mutex mutex;
  /// One for each context that the kernel has run in.
  mutable std::list<Module> modules;
};

/// The one GPU that holds the first `count` of a plan's tensors.
int findDevice(const Plan &plan, size_t count);

} // namespace octile::runtime
