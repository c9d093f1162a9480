// The path of every call: from Python's tensors to a launch, with nothing kept for each row count.

#include "python/native/Kernel.h"
#include "runtime/Layout.h"
#include "runtime/Plan.h"

#include <algorithm>

namespace octile::python {
namespace {

using Arguments = std::vector<Argument>;

/// One of a kernel's tensors: its place among a call's, and a bit for each axis that it leaves out.
using Source = std::pair<size_t, unsigned>;

octile_tensor squeeze(octile_tensor view, unsigned dropped) {
  int rank = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (dropped >> axis & 1)
      continue;
    view.shape[rank] = view.shape[axis];
    view.strides[rank++] = view.strides[axis];
  }
  view.rank = rank;
  return view;
}

/// A kernel may read past the end of a row, and PyTorch need not own that much of such a tensor.
bool isExpanded(const octile_tensor &view) {
  for (int axis = 0; axis < view.rank; ++axis)
    if (view.shape[axis] > 1 && view.strides[axis] == 0)
      return !runtime::isEmpty(view);
  return false;
}

bool mayBeNegated(const octile_tensor &view) {
  return view.format == OCTILE_BF16 || view.format == OCTILE_F16 || view.format == OCTILE_F32;
}

/// Runs one kernel on one device.
class Launcher {
public:
  /// A call whose shapes are right.
  struct Call {
    std::vector<octile_tensor> views;
    std::vector<int64_t> sizes;
    LaunchOptions options;
    size_t variant = 0;
  };

  Launcher(const LoadedKernel &outline, nb::callable load, std::vector<Source> sources, int device,
           bool dependent, int maxSms, nb::callable runOnCopies)
      : outline(outline), load(std::move(load)), runOnCopies(std::move(runOnCopies)),
        sources(std::move(sources)), variants(outline.manifest.variants.size()) {
    options.device = device;
    options.flags = dependent ? 0 : OCTILE_NO_DEPENDENT_LAUNCH;
    options.max_sms = maxSms;
  }

  Call bind(const Arguments &arguments, nb::handle sizes) const {
    Call call{{}, outline.allSizes(sizes), options};
    call.options.sizes = call.sizes.empty() ? nullptr : call.sizes.data();
    call.views.reserve(sources.size());
    for (auto [place, dropped] : sources)
      call.views.push_back(squeeze(arguments.at(place).view, dropped));
    outline.unpackRows(call.views, call.options);
    check(octile_kernel_choose(outline.handle, call.views.data(), call.views.size(), &call.options,
                               &call.variant, nullptr));
    return call;
  }

  /// Hands the tensors whose layouts the variant cannot use back to Python, unless they are copies
  /// already.
  void run(Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy) {
    if (!writesNothing(call))
      sleepingAtExit([&] { launch(call, tensors, sizes, mayCopy); });
  }

  const std::vector<Source> &getSources() const { return sources; }

private:
  struct Variant {
    const LoadedKernel *kernel = nullptr;
    nb::object owner, simulate;
  };

  void launch(Call &call, nb::handle tensors, nb::handle sizes, bool mayCopy) {
    const Variant &variant = variantAt(call.variant);
    if (mayCopy) {
      if (std::vector<size_t> misfits = findMisfits(*variant.kernel, call, tensors);
          !misfits.empty()) {
        runOnCopies(tensors, sizes, misfits);
        return;
      }
    }
    octile_kernel *kernel = variant.kernel->handle;
    size_t bytes = 0;
    if (options.device == kCpu || !variant.kernel->manifest.variants.front().workspace.empty())
      check(octile_kernel_workspace(kernel, call.views.data(), call.views.size(), &call.options,
                                    &bytes));
    if (options.device == kCpu) {
      variant.simulate(toTuples(call.views), options.max_sms);
      return;
    }
    nb::object workspace = bytes != 0 ? allocate(bytes, options.device) : nb::object();
    call.options.workspace = bytes != 0 ? read(workspace).view.data : nullptr;
    call.options.workspace_bytes = bytes;
    call.options.stream = currentStream(options.device);
    // A launch blocks while the driver's queue is full.
    GilReleased released;
    check(octile_kernel_launch(kernel, call.views.data(), call.views.size(), &call.options));
  }

  bool writesNothing(const Call &call) const {
    for (size_t i = 0; i < call.views.size(); ++i)
      if (outline.manifest.tensors[i].access != runtime::Access::Input &&
          !runtime::isEmpty(call.views[i]))
        return false;
    return true;
  }

  const Variant &variantAt(size_t index) {
    if (!variants[index].kernel) {
      auto [owner, simulate] = nb::cast<std::pair<nb::object, nb::object>>(load(index));
      // Another thread may have come first, while this one compiled.
      if (!variants[index].kernel)
        variants[index] = {nb::cast<LoadedKernel *>(owner), owner, simulate};
    }
    return variants[index];
  }

  std::vector<size_t> findMisfits(const LoadedKernel &kernel, const Call &call,
                                  nb::handle tensors) const {
    std::array<bool, runtime::kMaxTensors> accepted;
    check(octile_kernel_accepts(kernel.handle, call.views.data(), call.views.size(), &call.options,
                                accepted.data()));
    std::vector<size_t> misfits;
    for (size_t i = 0; i < call.views.size(); ++i)
      if (!accepted[i] || isExpanded(call.views[i]) ||
          (mayBeNegated(call.views[i]) && isNegated(tensors[sources[i].first])))
        misfits.push_back(i);
    return misfits;
  }

  const LoadedKernel &outline;
  nb::callable load, runOnCopies;
  std::vector<Source> sources;
  LaunchOptions options;
  std::vector<Variant> variants;
};

Arguments readAll(nb::handle tensors) {
  Arguments arguments;
  arguments.reserve(nb::len(tensors));
  for (nb::handle tensor : tensors)
    arguments.push_back(read(tensor));
  return arguments;
}

/// What a launcher was made for: all about a tensor that decides which kernel is compiled.
struct Pattern {
  static bool isColumnMajor(const octile_tensor &view) {
    int rows = view.rank - 2;
    return rows >= 0 && view.shape[rows] > 1 && view.shape[rows + 1] > 1 &&
           view.strides[rows] < view.strides[rows + 1];
  }

  bool matches(const Arguments &arguments) const {
    const auto &[view, device] = arguments[place];
    if (view.format != example.view.format || view.rank != example.view.rank)
      return false;
    for (int axis = 0; axis < view.rank; ++axis)
      if (!(freeAxes >> axis & 1) && view.shape[axis] != example.view.shape[axis])
        return false;
    return device == example.device && isColumnMajor(view) == isColumnMajor(example.view);
  }

  size_t place;
  /// A bit for each axis whose extent is a run-time value.
  unsigned freeAxes;
  Argument example;
};

/// The launchers of one operation. A model has a few dozen, so they are searched in order.
class Table {
public:
  void add(nb::handle tensors, const std::vector<unsigned> &freeAxes, nb::object launcher) {
    Arguments examples = readAll(tensors);
    if (find(examples))
      return;
    Entry entry{examples.size(), {}, nb::cast<Launcher *>(launcher), std::move(launcher)};
    for (size_t i = 0; i < freeAxes.size(); ++i) {
      size_t place = entry.launcher->getSources().at(i).first;
      entry.patterns.push_back({place, freeAxes[i], examples.at(place)});
    }
    entries.push_back(std::move(entry));
  }

  /// Gives false, having done nothing, for a call that is new or wrong, or that a tracer must see.
  bool launch(nb::handle tensors, nb::handle sizes, nb::handle prepare) {
    if (entries.empty())
      return false;
    for (nb::handle tensor : tensors)
      if (!isPlainTensor(tensor))
        return false;
    Launcher *launcher = nullptr;
    Launcher::Call call;
    try {
      Arguments arguments = readAll(tensors);
      if (launcher = find(arguments); !launcher)
        return false;
      call = launcher->bind(arguments, sizes);
    } catch (const Error &) {
      return false;
    }
    if (!prepare.is_none())
      prepare();
    launcher->run(call, tensors, sizes, /*mayCopy=*/true);
    return true;
  }

private:
  struct Entry {
    size_t count;
    std::vector<Pattern> patterns;
    Launcher *launcher;
    nb::object owner;
  };

  Launcher *find(const Arguments &arguments) const {
    auto matches = [&](const Pattern &pattern) { return pattern.matches(arguments); };
    for (const Entry &entry : entries)
      if (entry.count == arguments.size() && std::ranges::all_of(entry.patterns, matches))
        return entry.launcher;
    return nullptr;
  }

  std::vector<Entry> entries;
};

} // namespace

void bindLauncher(nb::module_ &module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<const LoadedKernel &, nb::callable, std::vector<Source>, int, bool, int,
                    nb::callable>(),
           nb::keep_alive<1, 2>())
      .def("run", [](Launcher &self, nb::handle tensors, nb::handle sizes, bool mayCopy) {
        Launcher::Call call = self.bind(readAll(tensors), sizes);
        self.run(call, tensors, sizes, mayCopy);
      });
  nb::class_<Table>(module, "Table")
      .def(nb::init<>())
      .def("add", &Table::add)
      .def("launch", &Table::launch, nb::arg(), nb::arg(), nb::arg().none());
}

} // namespace octile::python
