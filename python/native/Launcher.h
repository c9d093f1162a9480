// The path of every call: from Python's tensors to a launch, at any sizes.

#pragma once

#include "python/native/Kernel.h"
#include "runtime/Sizes.h"

namespace octile::python {

/// One of a kernel's tensors: its place among a call's, and a bit for each axis that it leaves out.
using Source = std::pair<size_t, unsigned>;

/// Runs one kernel on one device.
class Launcher {
public:
  /// A call whose shapes are right.
  struct Call {
    std::vector<octile_tensor> views;
    std::vector<int64_t> given;
    std::optional<runtime::Sizes> sizes;
    size_t variant = 0;
    /// The views whose tensors PyTorch has yet to negate.
    std::vector<size_t> negated;
  };

  Launcher(const LoadedKernel &outline, nb::callable load, std::vector<Source> sources, int device,
           bool dependent, int maxSms, nb::callable runOnCopies);

  /// The last tensors may be left out of `inputs`, to be described and then placed.
  void bind(Call &call, const Inputs &inputs, nb::handle sizes) const;
  /// The shape that the caller must give the kernel's tensor `index`.
  octile_tensor describe(const Call &call, size_t index) const;
  void place(Call &call, size_t index, const Argument &argument) const;

  /// Hands the tensors whose layouts the variant cannot use back to Python, unless they are copies
  /// already. Tells whether it launched on the call's own.
  bool run(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy);

  const std::vector<Source> &getSources() const { return sources; }

private:
  friend class BoundLaunch;

  struct Variant {
    const LoadedKernel *kernel = nullptr;
    nb::object owner, simulate;
  };

  bool launch(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy);
  void report(const Call &call, nb::handle tensors);
  static size_t workspaceBytes(const LoadedKernel &kernel, const Call &call);
  /// A tensor and its address, or nothing for no bytes.
  std::pair<nb::object, void *> allocateWorkspace(size_t bytes);
  LaunchOptions optionsOf(const Call &call) const;
  bool writesNothing(const Call &call) const;
  const Variant &variantAt(size_t index);
  static std::vector<size_t> findMisfits(const LoadedKernel &kernel, const Call &call);

  const LoadedKernel &outline;
  nb::callable load, runOnCopies;
  /// PyTorch takes a type and a device from a tensor faster than it parses them.
  nb::object newBytes;
  std::vector<Source> sources;
  LaunchOptions options;
  std::vector<Variant> variants;
};

/// Whether someone has to be told of this thread's launches, which only a Launcher does.
bool isObserved();

} // namespace octile::python
