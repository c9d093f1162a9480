// The path of every call: from Python's tensors to a launch, with nothing kept for each row count.

#pragma once

#include "python/native/Kernel.h"
#include "runtime/Sizes.h"

namespace octile::python {

using Arguments = std::vector<Argument>;

Arguments readAll(nb::handle tensors);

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
    /// The caller's tensors, which come before those that are allocated for it.
    size_t supplied = 0;
  };

  Launcher(const LoadedKernel &outline, nb::callable load, std::vector<Source> sources, int device,
           bool dependent, int maxSms, nb::callable runOnCopies);

  /// The last tensors may be left out of `arguments`, to be described and then placed.
  Call bind(const Arguments &arguments, nb::handle sizes) const;
  /// The shape that the caller must give the kernel's tensor `index`.
  octile_tensor describe(const Call &call, size_t index) const;
  void place(Call &call, size_t index, const Argument &argument) const;

  /// Hands the tensors whose layouts the variant cannot use back to Python, unless they are copies
  /// already.
  void run(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy);

  const std::vector<Source> &getSources() const { return sources; }

private:
  struct Variant {
    const LoadedKernel *kernel = nullptr;
    nb::object owner, simulate;
  };

  void launch(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy);
  void report(const Call &call, nb::handle tensors);
  LaunchOptions optionsOf(const Call &call) const;
  bool writesNothing(const Call &call) const;
  const Variant &variantAt(size_t index);
  std::vector<size_t> findMisfits(const LoadedKernel &kernel, const Call &call,
                                  nb::handle tensors) const;

  const LoadedKernel &outline;
  nb::callable load, runOnCopies;
  std::vector<Source> sources;
  LaunchOptions options;
  std::vector<Variant> variants;
};

/// A launch that needs only its tensors' addresses to run again.
struct BoundLaunch {
  Launcher *launcher;
  nb::object owner;
  Launcher::Call call;
};

} // namespace octile::python
