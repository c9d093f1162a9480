#include "python/native/Launcher.h"

#include "python/native/BoundLaunch.h"
#include "runtime/Layout.h"
#include "runtime/Plan.h"

#include <algorithm>

namespace octile::python {
namespace {

/// Is told of this thread's launches. Whoever set it keeps it alive.
thread_local PyObject *observer = nullptr;

void squeeze(octile_tensor &view, unsigned dropped) {
  if (dropped == 0)
    return;
  int rank = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (dropped >> axis & 1)
      continue;
    view.shape[rank] = view.shape[axis];
    view.strides[rank++] = view.strides[axis];
  }
  view.rank = rank;
}

/// A kernel may read past the end of a row, and PyTorch need not own that much of such a tensor.
bool isExpanded(const octile_tensor &view) {
  for (int axis = 0; axis < view.rank; ++axis)
    if (view.shape[axis] > 1 && view.strides[axis] == 0)
      return !runtime::isEmpty(view);
  return false;
}

} // namespace

bool isObserved() { return observer != nullptr; }

Launcher::Launcher(const LoadedKernel &outline, nb::callable load, std::vector<Source> sources,
                   int device, bool dependent, int maxSms, nb::callable runOnCopies)
    : outline(outline), load(std::move(load)), runOnCopies(std::move(runOnCopies)),
      sources(std::move(sources)), variants(outline.manifest.variants.size()) {
  options.device = device;
  options.flags = dependent ? 0 : OCTILE_NO_DEPENDENT_LAUNCH;
  options.max_sms = maxSms;
}

void Launcher::bind(Call &call, const Inputs &inputs, nb::handle sizes) const {
  call.given = outline.allSizes(sizes);
  call.views.reserve(sources.size());
  for (auto [place, dropped] : sources) {
    if (place >= inputs.size()) {
      call.views.push_back(kUndescribed);
      continue;
    }
    if (inputs[place].negated)
      call.negated.push_back(call.views.size());
    squeeze(call.views.emplace_back(inputs[place].view), dropped);
  }
  LaunchOptions own = optionsOf(call);
  outline.unpackRows(call.views, own);
  call.sizes.emplace(outline.manifest, call.views, own.sizes);
  call.variant = runtime::chooseVariant(outline.manifest, *call.sizes);
}

octile_tensor Launcher::describe(const Call &call, size_t index) const {
  const runtime::Tensor &tensor = outline.manifest.tensors[index];
  unsigned dropped = sources[index].second;
  octile_tensor view{};
  view.format = static_cast<int32_t>(tensor.format);
  view.rank = static_cast<int32_t>(tensor.shape.size()) + std::popcount(dropped);
  for (int axis = 0, kept = 0; axis < view.rank; ++axis)
    view.shape[axis] = dropped >> axis & 1 ? 1 : call.sizes->evaluate(tensor.shape[kept++]);
  return view;
}

void Launcher::place(Call &call, size_t index, const Argument &argument) const {
  squeeze(call.views[index] = argument.view, sources[index].second);
}

bool Launcher::run(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy) {
  return !writesNothing(call) &&
         sleepingAtExit([&] { return launch(call, tensors, sizes, mayCopy); });
}

bool Launcher::launch(const Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy) {
  const Variant &variant = variantAt(call.variant);
  if (mayCopy) {
    if (std::vector<size_t> misfits = findMisfits(*variant.kernel, call); !misfits.empty()) {
      if (observer)
        nb::handle{observer}(nb::none(), nb::tuple());
      runOnCopies(tensors, sizes, misfits);
      return false;
    }
    if (observer)
      report(call, tensors);
  }
  octile_kernel *kernel = variant.kernel->handle;
  LaunchOptions own = optionsOf(call);
  if (options.device == kCpu) {
    // This makes all of a launch's checks.
    check(octile_kernel_workspace(kernel, call.views.data(), call.views.size(), &own,
                                  &own.workspace_bytes));
    variant.simulate(toTuples(call.views), call.given, options.max_sms);
    return true;
  }
  own.workspace_bytes = workspaceBytes(*variant.kernel, call);
  auto [workspace, address] = allocateWorkspace(own.workspace_bytes);
  own.workspace = address;
  own.stream = currentStream(options.device);
  // A launch blocks while the driver's queue is full.
  GilReleased released;
  check(octile_kernel_launch(kernel, call.views.data(), call.views.size(), &own));
  return true;
}

void Launcher::report(const Call &call, nb::handle tensors) {
  nb::list used;
  for (size_t i = 0; i < sources.size(); ++i)
    used.append(nb::make_tuple(tensors[sources[i].first],
                               outline.manifest.tensors[i].access == runtime::Access::Output));
  nb::handle{observer}(BoundLaunch(*this, call), used);
}

size_t Launcher::workspaceBytes(const LoadedKernel &kernel, const Call &call) {
  size_t bytes = 0;
  for (const runtime::Tensor &tensor : kernel.manifest.variants.front().workspace)
    bytes += runtime::workspaceBytesOf(call.sizes->describe(tensor, runtime::kTmaAlignment));
  return bytes;
}

std::pair<nb::object, void *> Launcher::allocateWorkspace(size_t bytes) {
  if (bytes == 0)
    return {};
  if (!newBytes) {
    // Another thread may come first, while PyTorch allocates.
    nb::object method = allocate(0, options.device).attr("new_empty");
    newBytes = newBytes ? newBytes : method;
  }
  nb::object workspace = newBytes(bytes);
  return {workspace, Argument(workspace).view.data};
}

LaunchOptions Launcher::optionsOf(const Call &call) const {
  LaunchOptions own = options;
  own.sizes = call.given.empty() ? nullptr : call.given.data();
  return own;
}

bool Launcher::writesNothing(const Call &call) const {
  for (size_t i = 0; i < call.views.size(); ++i)
    if (outline.manifest.tensors[i].access != runtime::Access::Input &&
        !runtime::isEmpty(call.views[i]))
      return false;
  return true;
}

const Launcher::Variant &Launcher::variantAt(size_t index) {
  if (!variants[index].kernel) {
    auto [owner, simulate] = nb::cast<std::pair<nb::object, nb::object>>(load(index));
    // Another thread may have come first, while this one compiled.
    if (!variants[index].kernel)
      variants[index] = {nb::cast<LoadedKernel *>(owner), owner, simulate};
  }
  return variants[index];
}

std::vector<size_t> Launcher::findMisfits(const LoadedKernel &kernel, const Call &call) {
  std::vector<size_t> misfits;
  for (size_t i = 0; i < call.views.size(); ++i) {
    const octile_tensor &view = call.views[i];
    if (!runtime::acceptsLayout(kernel.manifest.tensors[i], view) || isExpanded(view) ||
        std::ranges::count(call.negated, i) != 0)
      misfits.push_back(i);
  }
  return misfits;
}

void bindLauncher(nb::module_ &module) {
  nb::class_<BoundLaunch>(module, "BoundLaunch"); // NOLINT(bugprone-unused-raii)
  module.def(
      "observe_launches",
      [](nb::handle next) {
        PyObject *previous = std::exchange(observer, next.is_none() ? nullptr : next.ptr());
        return previous ? nb::borrow(previous) : nb::none();
      },
      nb::arg().none());
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<const LoadedKernel &, nb::callable, std::vector<Source>, int, bool, int,
                    nb::callable>(),
           nb::keep_alive<1, 2>())
      .def("run", [](Launcher &self, nb::handle tensors, nb::handle sizes, bool mayCopy) {
        Launcher::Call call;
        self.bind(call, readAll(tensors), sizes);
        self.run(call, tensors, sizes, mayCopy);
      });
}

} // namespace octile::python
