// The compiler's C API for Python. Each step lets other threads run, so they can compile at once.

#include "octile/compiler.h"

#include "python/native/Kernel.h"

#include <algorithm>
#include <mutex>

namespace octile::python {
namespace {

template <typename Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

struct Tuning {
  explicit Tuning(nb::handle path)
      : handle(octile_tuning_load(encode(path).c_str()), octile_tuning_destroy) {
    if (const char *error = octile_tuning_error(handle.get()))
      throw Error(OCTILE_INVALID_ARGUMENT, error);
  }

  Owned<octile_tuning> handle;
};

void setFiles(octile_options *options, nb::handle files) {
  std::vector<std::string> strings;
  for (nb::handle file : files)
    strings.insert(strings.end(), {encode(file[0]), encode(file[1])});
  std::vector<const char *> paths, texts;
  for (size_t i = 0; i < strings.size(); ++i)
    (i % 2 == 0 ? paths : texts).push_back(strings[i].c_str());
  octile_options_set_files(options, paths.data(), texts.data(), paths.size());
}

void setDevice(octile_options *options, nb::handle gpu) {
  auto [name, smCount, bandwidth] = nb::cast<std::tuple<std::string, int, int>>(gpu);
  octile_device_info info = {sizeof(info), 0, smCount, bandwidth, {}, {}};
  name.copy(info.name, sizeof(info.name) - 1);
  octile_options_set_device(options, &info);
}

/// `request` is a Request of the package.
octile_compilation *start(nb::handle request, nb::handle pythonPath, bool cache) {
  Owned<octile_options> owner(octile_options_create(), octile_options_destroy);
  octile_options *options = owner.get();
  for (auto [field, set] : {std::pair("kernel", &octile_options_set_kernel),
                            std::pair("schedule", &octile_options_set_schedule),
                            std::pair("target", &octile_options_set_target),
                            std::pair("sweep", &octile_options_set_sweep)})
    if (nb::object text = request.attr(field); !text.is_none())
      set(options, encode(text).c_str());
  for (auto [field, set] :
       {std::pair("sizes", &octile_options_set_size), std::pair("hints", &octile_options_set_hint)})
    for (nb::handle item : nb::object(request.attr(field)))
      set(options, encode(item[0]).c_str(), nb::cast<int64_t>(item[1]));
  for (nb::handle item : nb::object(request.attr("parameters")))
    octile_options_set_parameter(options, encode(item[0]).c_str(), encode(item[1]).c_str());
  if (nb::object files = request.attr("files"); !files.is_none())
    setFiles(options, files);
  if (nb::object gpu = request.attr("gpu"); !gpu.is_none())
    setDevice(options, gpu);
  if (nb::object tuning = request.attr("tuning"); !tuning.is_none())
    octile_options_set_tuning(options, nb::cast<Tuning &>(tuning).handle.get());
  octile_options_set_batch_invariant(options, nb::cast<bool>(request.attr("batch_invariant")));
  octile_options_set_python_path(options, encode(pythonPath).c_str());
  octile_options_set_cache(options, cache);
  std::string source = encode(request.attr("source"));
  return octile_compilation_create(source.data(), source.size(),
                                   encode(request.attr("file_name")).c_str(), options);
}

std::vector<octile_tensor> fromTuples(const std::vector<ViewTuple> &tuples) {
  std::vector<octile_tensor> views;
  std::ranges::transform(tuples, std::back_inserter(views), fromTuple);
  return views;
}

class Compilation {
public:
  explicit Compilation(octile_compilation *handle) : handle(handle, octile_compilation_destroy) {}

  /// Calls a function of the C API. Threads that share the compilation take turns.
  template <typename Function, typename... Parameters>
  auto call(Function function, Parameters... parameters) {
    GilReleased released;
    std::scoped_lock lock(mutex);
    return function(handle.get(), parameters...);
  }

  nb::str getDiagnostics() {
    // The text lasts only until the next call, so it is copied before another thread has its turn.
    return decode(call([](octile_compilation *compilation) {
      return std::string(octile_compilation_diagnostics(compilation));
    }));
  }

private:
  Owned<octile_compilation> handle;
  std::mutex mutex;
};

nb::object orNone(const char *text) { return text ? nb::object(decode(text)) : nb::none(); }

nb::object orNone(const char *const *texts) {
  if (!texts)
    return nb::none();
  nb::list list;
  for (; *texts; ++texts)
    list.append(decode(*texts, "surrogateescape"));
  return list;
}

template <auto kFunction>
nb::object ask(Compilation &self) {
  return orNone(self.call(kFunction));
}

void bindCpu(nb::class_<Compilation> &compilation) {
  using Tuples = const std::vector<ViewTuple> &;
  compilation
      .def("set_sizes",
           [](Compilation &self, const std::vector<int64_t> &sizes) {
             self.call(octile_compilation_set_sizes, sizes.data(), sizes.size());
           })
      .def("fill",
           [](Compilation &self, Tuples tensors, uint64_t seed) {
             return self.call(octile_compilation_fill, fromTuples(tensors).data(), tensors.size(),
                              seed);
           })
      .def("simulate",
           [](Compilation &self, Tuples tensors, uint64_t seed, int64_t smCount) {
             return self.call(octile_compilation_simulate, fromTuples(tensors).data(),
                              tensors.size(), seed, smCount);
           })
      .def("check", [](Compilation &self, Tuples before, Tuples after, bool simulated) {
        return orNone(
            self.call(simulated ? octile_compilation_check_simulated : octile_compilation_check,
                      fromTuples(before).data(), fromTuples(after).data(),
                      std::min(before.size(), after.size())));
      });
}

} // namespace

void bindCompiler(nb::module_ &module) {
  nb::class_<Tuning>(module, "Tuning")
      .def(nb::init<nb::handle>())
      .def("unmatched",
           [](Tuning &self) { return decode(octile_tuning_unmatched(self.handle.get())); });

  nb::class_<Compilation> compilation(module, "Compilation");
  compilation
      .def("__init__",
           [](Compilation *self, nb::handle request, nb::handle pythonPath, bool cache) {
             new (self) Compilation(start(request, pythonPath, cache));
           })
      .def("diagnostics", &Compilation::getDiagnostics)
      .def("kernels", ask<octile_compilation_kernels>)
      .def("imports", ask<octile_compilation_imports>)
      .def("signature", ask<octile_compilation_signature>)
      .def("outline", ask<octile_compilation_outline>)
      .def("manifest", ask<octile_compilation_manifest>)
      .def("explain", ask<octile_compilation_explain>)
      .def("plan", ask<octile_compilation_plan>)
      .def("emit",
           [](Compilation &self, int stage) {
             return orNone(
                 self.call(octile_compilation_emit, static_cast<octile_stage>(stage), nullptr));
           })
      .def("candidates",
           [](Compilation &self, size_t limit) {
             return orNone(self.call(octile_compilation_candidates, limit));
           })
      .def("variant",
           [](Compilation &self, size_t index) {
             octile_compilation *variant = self.call(octile_compilation_variant, index);
             return variant ? new Compilation(variant) : nullptr;
           })
      .def("kernel",
           [](Compilation &self) {
             octile_kernel *kernel = self.call(octile_compilation_kernel);
             return kernel ? std::optional(LoadedKernel(kernel)) : std::nullopt;
           })
      .def("can_save_tuning",
           [](Compilation &self, nb::handle path) {
             return self.call(octile_compilation_can_save_tuning, encode(path).c_str());
           })
      .def("save_tuning", [](Compilation &self, nb::handle path, const std::vector<int64_t> &sizes,
                             nb::handle schedule, double microseconds) {
        return self.call(octile_compilation_save_tuning, encode(path).c_str(), sizes.data(),
                         encode(schedule).c_str(), microseconds);
      });
  bindCpu(compilation);
}

} // namespace octile::python
