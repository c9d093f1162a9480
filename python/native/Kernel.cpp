#include "python/native/Kernel.h"

#include "runtime/Error.h"
#include "runtime/Layout.h"
#include "runtime/ManifestJson.h"

#include <algorithm>

namespace octile::python {

LoadedKernel::LoadedKernel(octile_kernel *handle)
    : handle(handle), manifest(runtime::parseManifest(octile_kernel_manifest(handle))) {}

std::vector<int64_t> LoadedKernel::allSizes(nb::handle given) const {
  size_t count = nb::len(given);
  if (count == 0)
    return {};
  if (count > manifest.sizes.size())
    runtime::fail(OCTILE_INTERNAL_ERROR, "kernel '", manifest.kernel, "' got too many sizes");
  std::vector<int64_t> sizes(manifest.sizes.size() - count, -1);
  for (nb::handle size : given)
    sizes.push_back(nb::cast<int64_t>(size));
  return sizes;
}

void LoadedKernel::unpackRows(std::span<octile_tensor> views, const LaunchOptions &options) const {
  auto isPacked = [](const octile_tensor &view) {
    return view.format == OCTILE_E5M6 && view.rank >= 0;
  };
  if (std::ranges::none_of(views, isPacked))
    return;
  std::vector<octile_tensor> wanted(views.begin(), views.end());
  std::ranges::replace_if(wanted, isPacked, kUndescribed);
  check(octile_kernel_describe(handle, wanted.data(), wanted.size(), &options));
  for (size_t i = 0; i < views.size(); ++i) {
    if (!isPacked(views[i]))
      continue;
    const runtime::Tensor &tensor = manifest.tensors[i];
    int64_t &length = wanted[i].shape[tensor.major];
    int64_t elements = std::exchange(length, runtime::rowBytes(runtime::Format::E5M6, length));
    if (!std::ranges::equal(runtime::shapeOf(views[i]), runtime::shapeOf(wanted[i])))
      runtime::fail(OCTILE_INVALID_ARGUMENT, tensor.name, " has shape ",
                    runtime::printShape(runtime::shapeOf(views[i])), "; expected ",
                    runtime::printShape(runtime::shapeOf(wanted[i])), " bytes");
    views[i].shape[tensor.major] = elements;
  }
}

namespace {

/// Some of a call's tensors, with None for the others, and the sizes that it names.
struct Query {
  Query(const LoadedKernel &kernel, nb::handle tensors, nb::handle given)
      : sizes(kernel.allSizes(given)) {
    for (nb::handle tensor : tensors)
      views.push_back(tensor.is_none() ? kUndescribed : Argument(tensor).view);
    options.sizes = sizes.empty() ? nullptr : sizes.data();
    kernel.unpackRows(views, options);
  }

  std::vector<int64_t> sizes;
  std::vector<octile_tensor> views;
  LaunchOptions options;
};

} // namespace

void bindKernel(nb::module_ &module) {
  nb::class_<LoadedKernel>(module, "Kernel")
      .def("__init__",
           [](LoadedKernel *self, const std::string &manifest) {
             octile_kernel *handle = nullptr;
             check(octile_kernel_create(manifest.c_str(), nullptr, nullptr, 0, &handle));
             new (self) LoadedKernel(handle);
           })
      .def_prop_ro("manifest",
                   [](const LoadedKernel &self) { return octile_kernel_manifest(self.handle); })
      .def("describe",
           [](const LoadedKernel &self, nb::handle tensors, nb::handle sizes) {
             Query query(self, tensors, sizes);
             check(octile_kernel_describe(self.handle, query.views.data(), query.views.size(),
                                          &query.options));
             return toTuples(query.views);
           })
      .def("sizes",
           [](const LoadedKernel &self, nb::handle tensors, nb::handle given) {
             Query query(self, tensors, given);
             std::vector<int64_t> sizes(self.manifest.sizes.size());
             check(octile_kernel_choose(self.handle, query.views.data(), query.views.size(),
                                        &query.options, nullptr, sizes.data()));
             return sizes;
           })
      .def("choose",
           [](const LoadedKernel &self, nb::handle tensors, nb::handle sizes) {
             Query query(self, tensors, sizes);
             size_t variant = 0;
             check(octile_kernel_choose(self.handle, query.views.data(), query.views.size(),
                                        &query.options, &variant, nullptr));
             return variant;
           })
      .def(
          "prepare",
          [](const LoadedKernel &self, int device) {
            check(octile_kernel_prepare(self.handle, device));
          },
          nb::call_guard<GilReleased>());
}

} // namespace octile::python
