#include "python/native/BoundLaunch.h"

namespace octile::python {

BoundLaunch::BoundLaunch(Launcher &launcher, const Launcher::Call &call)
    : launcher(&launcher), owner(nb::find(launcher)), call(call) {
  LaunchOptions options = launcher.optionsOf(call);
  if (options.device == kCpu)
    return;
  const LoadedKernel &kernel = *launcher.variantAt(call.variant).kernel;
  workspaceBytes = Launcher::workspaceBytes(kernel, call);
  octile_call *made = nullptr;
  // This may load the kernel's code.
  GilReleased released;
  check(octile_call_create(kernel.handle, call.views.data(), call.views.size(), &options, &made));
  handle.reset(made, octile_call_destroy);
}

void BoundLaunch::run(void *const *addresses) const {
  if (!handle) {
    Launcher::Call moved = call;
    for (size_t i = 0; i < moved.views.size(); ++i)
      moved.views[i].data = addresses[i];
    launcher->run(moved, nb::none(), nb::none(), /*mayCopy=*/false);
    return;
  }
  sleepingAtExit([&] {
    auto [workspace, address] = launcher->allocateWorkspace(workspaceBytes);
    void *stream = currentStream(launcher->options.device);
    // A launch blocks while the driver's queue is full.
    GilReleased released;
    check(octile_call_launch(handle.get(), addresses, address, workspaceBytes, stream));
  });
}

} // namespace octile::python
