// Any text is either refused with an Error, or is a manifest that survives a round trip and from
// which launches can be planned.

#include "runtime/ManifestJson.h"
#include "runtime/Plan.h"

using namespace octile::runtime;

static void planLaunches(const Manifest &manifest, int64_t everySize) {
  std::vector<int64_t> given;
  for (const Size &size : manifest.sizes)
    given.push_back(size.fixed.value_or(everySize));
  std::vector<octile_tensor> tensors(manifest.tensors.size(), octile::kUndescribed);
  Sizes sizes(manifest, tensors, given.data());
  void *anyAddress = reinterpret_cast<void *>(uintptr_t{1} << 20);
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i] = sizes.describe(manifest.tensors[i]);
    tensors[i].data = anyAddress;
  }

  Plan plan(manifest, tensors);
  plan.bindWorkspace(anyAddress, plan.workspaceBytes());
  for (const Launch &launch : plan.variant().launches) {
    plan.clusters(launch, 132);
    for (const Parameter &parameter : launch.parameters)
      plan.evaluate(parameter);
  }
}

template <typename Body>
static bool accepts(const Body &body) {
  try {
    body();
    return true;
  } catch (const Error &) {
    return false;
  }
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Manifest manifest;
  if (!accepts([&] { manifest = parseManifest({reinterpret_cast<const char *>(data), size}); }))
    return 0;
  if (std::string text = printManifest(manifest); printManifest(parseManifest(text)) != text)
    throw std::logic_error("the manifest changed in a round trip");
  for (int64_t everySize : {0, 7, 4096, INT32_MAX})
    accepts([&] { planLaunches(manifest, everySize); });
  return 0;
}
