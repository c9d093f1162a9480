// A kernel of the runtime, as Python holds it.

#pragma once

#include "python/native/Tensors.h"
#include "runtime/Manifest.h"

namespace octile::python {

/// It is never destroyed, since a CUDA graph may hold its code.
struct LoadedKernel {
  explicit LoadedKernel(octile_kernel *handle);

  /// A value for each of the manifest's sizes. `given` has those of the last few.
  std::vector<int64_t> allSizes(nb::handle given) const;

  /// Turns the bytes of each e5m6 row into its elements, which only the other shapes can tell.
  void unpackRows(std::span<octile_tensor> views, const LaunchOptions &options) const;

  octile_kernel *handle;
  runtime::Manifest manifest;
};

} // namespace octile::python
