// The quickest path to the GPU, for tensors that lie as earlier ones did.

#pragma once

#include "octile/call.h"
#include "python/native/Launcher.h"

#include <memory>

namespace octile::python {

/// A launch that needs only its tensors' addresses to run again.
class BoundLaunch {
public:
  /// The kernel must be able to use the call's layouts.
  BoundLaunch(Launcher &launcher, const Launcher::Call &call);

  /// Takes an address for each of the kernel's tensors.
  void run(void *const *addresses) const;

private:
  Launcher *launcher;
  nb::object owner;
  Launcher::Call call;
  size_t workspaceBytes = 0;
  /// Null on the CPU.
  std::shared_ptr<octile_call> handle;
};

} // namespace octile::python
