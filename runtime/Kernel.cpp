// Finds the GPU and the context of a call, and loads the kernel there the first time.

#include "runtime/Kernel.h"

#include "runtime/ManifestJson.h"

namespace octile::runtime {

int findDevice(const Plan &plan, size_t count) {
  cuda::driver(); // Having no driver is a better reason than having no GPU memory.
  std::optional<int> found;
  size_t first = 0;
  for (size_t i = 0; i < count; ++i) {
    if (isEmpty(plan.tensors()[i]))
      continue;
    auto name = [&](size_t index) {
      const Tensor &tensor = plan.declaration(index);
      return tensor.access == Access::Workspace ? "the workspace"
                                                : concat("argument '", tensor.name, "'");
    };
    std::optional<int> device = deviceOf(plan.tensors()[i].data);
    if (plan.declaration(i).byValue) {
      if (device)
        fail(OCTILE_INVALID_ARGUMENT, name(i), " is passed by value, so it must be in host memory");
      continue;
    }
    if (!device)
      fail(OCTILE_INVALID_ARGUMENT, name(i), " is not in GPU memory");
    if (found && device != found)
      fail(OCTILE_INVALID_ARGUMENT, name(i), " is on GPU ", *device, "; expected GPU ", *found,
           ", which holds ", name(first));
    if (!found) {
      found = device;
      first = i;
    }
  }
  return found ? *found : currentDevice();
}

Kernel::Kernel(Artifact compiled)
    : artifact(std::move(compiled)), manifest(parseManifest(artifact.manifest)) {}

Kernel::Kernel(std::string outline, VariantSource source)
    : artifact{std::move(outline), "", ""}, manifest(parseManifest(artifact.manifest)),
      source(std::move(source)), lazyVariants(manifest.variants.size()) {}

const Kernel &Kernel::variant(size_t index) const {
  LazyVariant &lazy = lazyVariants[index];
  std::scoped_lock lock(lazy.mutex);
  if (!lazy.kernel)
    lazy.kernel = source(index);
  return *lazy.kernel;
}

const Kernel &Kernel::resolve(std::span<const octile_tensor> arguments,
                              const int64_t *sizes) const {
  return source ? variant(chooseVariant(manifest, Sizes(manifest, arguments, sizes))) : *this;
}

const Module &Kernel::moduleIn(const DeviceScope &scope, int device) const {
  unsigned long long context = scope.contextId();
  std::scoped_lock lock(mutex);
  for (const Module &module : modules)
    if (module.isIn(context))
      return module;
  requireCode(artifact, manifest.kernel);
  return modules.emplace_back(artifact, manifest, device, context);
}

void Kernel::prepare(int device) const {
  DeviceScope scope(device);
  for (size_t index = 0; index < lazyVariants.size(); ++index)
    variant(index).prepare(device);
  if (!source)
    moduleIn(scope, device);
}

void Kernel::launch(std::span<const octile_tensor> arguments,
                    const octile_launch_options &options) const {
  Plan plan(manifest, arguments, options.sizes);
  plan.bindWorkspace(options.workspace, options.workspace_bytes);
  int device = options.device >= 0 ? options.device : findDevice(plan, plan.tensors().size());
  DeviceScope scope(device);
  moduleIn(scope, device).launch(plan, options);
}

} // namespace octile::runtime
