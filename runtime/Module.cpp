// Loads a kernel's code into one context, and launches its functions.

#include "runtime/Module.h"

#include "runtime/Targets.h"

#include <algorithm>
#include <bit>

namespace octile::runtime {

using cuda::check;
using cuda::driver;

constexpr int kPortableCluster = 8;

/// A driver older than the ptxas that made the cubin refuses it, but may still assemble the PTX.
static cuda::Module loadCode(const Artifact &artifact, const Manifest &manifest, int device) {
  const std::string &kernel = manifest.kernel;
  // Later GPUs are not offered Ada's cubin, as compute-sanitizer counts a refusal as an error.
  bool needsPtx = manifest.target == kAdaTarget &&
                  deviceAttribute(device, cuda::DeviceAttribute::CapabilityMajor) > 8;
  if (needsPtx && artifact.ptx.empty())
    fail(OCTILE_NO_DEVICE, "kernel '", kernel, "' has only a cubin for ", kAdaTarget, ", and GPU ",
         device, " needs its PTX");
  std::string reasons;
  for (auto [kind, code] : {std::pair("cubin", &artifact.cubin), std::pair("PTX", &artifact.ptx)}) {
    if (code->empty() || (needsPtx && code != &artifact.ptx))
      continue;
    std::array<char, 2048> log{};
    std::array options = {cuda::JitOption::ErrorLog, cuda::JitOption::ErrorLogBytes};
    std::array<void *, 2> values = {log.data(), cuda::pointerTo(log.size() - 1)};
    cuda::Module module = nullptr;
    cuda::Result result =
        driver().loadModule(&module, code->c_str(), options.size(), options.data(), values.data());
    if (result == cuda::kSuccess)
      return module;
    reasons += concat(reasons.empty() ? "" : "; ", "the driver refused its ", kind, ": ",
                      cuda::describe(result), log[0] ? ": " : "", log.data());
  }
  fail(OCTILE_DRIVER_ERROR, "could not load kernel '", kernel, "': ", reasons);
}

Module::Module(const Artifact &artifact, const Manifest &manifest, int device,
               unsigned long long contextId)
    : device(device), contextId(contextId) {
  octile_device_info gpu = queryDevice(device);
  smCount = gpu.sm_count;
  if (manifest.target == kHopperTarget && gpu.target != kHopperTarget)
    fail(OCTILE_NO_DEVICE, "kernel '", manifest.kernel, "' is for ", manifest.target,
         ", which GPU ", device, " (", gpu.name, ") cannot run; compile it for ", gpu.target);
  RelaxedCapture relaxed;
  handle = loadCode(artifact, manifest, device);
  try {
    for (const Variant &variant : manifest.variants) {
      functions.emplace_back();
      for (const Launch &launch : variant.launches)
        functions.back().push_back(prepare(launch));
    }
  } catch (...) {
    driver().unloadModule(handle);
    throw;
  }
}

Module::~Module() {
  try {
    DeviceScope scope(device);
    // Any other context belongs to the caller, and may have been destroyed. Destroying it frees
    // these too.
    if (!isIn(scope.contextId()))
      return;
    RelaxedCapture relaxed;
    driver().unloadModule(handle);
    for (auto [bytes, address] : zeroBuffers)
      driver().free(address);
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the driver has shut down.
  }
}

Module::Function Module::prepare(const Launch &launch) const {
  Function function;
  if (cuda::Result result =
          driver().findFunction(&function.handle, handle, launch.function.c_str()))
    fail(OCTILE_DRIVER_ERROR, "could not load function '", launch.function,
         "': ", cuda::describe(result));
  auto set = [&](cuda::FunctionAttribute attribute, int value) {
    check(driver().setFunctionAttribute(function.handle, attribute, value), "configure a function");
  };
  set(cuda::FunctionAttribute::MaxDynamicSharedBytes, launch.sharedBytes);
  if (launch.cluster > kPortableCluster)
    set(cuda::FunctionAttribute::NonPortableCluster, 1);

  int perSm = 0;
  check(driver().residentBlocks(&perSm, function.handle, launch.threads, launch.sharedBytes),
        "find a function's occupancy");
  function.resident = smCount * std::min(perSm, launch.occupancy) / launch.cluster;

  // A cluster lies within one group of SMs, so fewer may fit, and only the driver knows the groups.
  // It is asked about a CTA with so much shared memory that no more than `occupancy` share an SM.
  if (launch.cluster > 1 && function.resident > 0) {
    int padded = launch.sharedBytes;
    if (perSm > launch.occupancy)
      padded = std::max(padded, deviceAttribute(device, cuda::DeviceAttribute::SharedBytesPerSm) /
                                    (launch.occupancy + 1));
    Config shape(launch, function.resident);
    shape.config.sharedBytes = padded;
    int clusters = 0;
    set(cuda::FunctionAttribute::MaxDynamicSharedBytes, padded);
    check(driver().residentClusters(&clusters, function.handle, &shape.config),
          "find a function's occupancy");
    set(cuda::FunctionAttribute::MaxDynamicSharedBytes, launch.sharedBytes);
    function.resident = std::min(function.resident, clusters);
  }
  if (function.resident == 0)
    fail(OCTILE_DRIVER_ERROR, "function '", launch.function, "' does not fit GPU ", device,
         " with ", launch.threads, " threads, ", launch.sharedBytes,
         " bytes of shared memory and clusters of ", launch.cluster);
  return function;
}

/// A buffer is never freed for a larger one, since a captured graph may still hold its address.
cuda::Address Module::zeros(size_t bytes, cuda::Stream stream) const {
  bytes = std::bit_ceil(bytes);
  std::scoped_lock lock(zerosMutex);
  auto buffer = zeroBuffers.lower_bound(bytes);
  if (buffer == zeroBuffers.end()) {
    RelaxedCapture relaxed;
    cuda::Address address = 0;
    check(driver().allocate(&address, bytes), "allocate a stand-in for an empty tensor");
    buffer = zeroBuffers.emplace(bytes, address).first;
  }
  // The buffer is cleared on the caller's stream at each use, since a graph that is being captured
  // may never run.
  check(driver().fillAsync(buffer->second, 0, bytes, stream),
        "clear a stand-in for an empty tensor");
  return buffer->second;
}

/// A sum over no elements must still run and write zeros. Its loads clamp their indices and do not
/// branch, so an empty input is given one row of zeros. What TMA stores to an empty output lands
/// apart from that row.
cuda::Address Module::standIn(const Plan &plan, int tensor, cuda::Stream stream) const {
  constexpr size_t kSinkBytes = 1024;
  const Tensor &declaration = plan.declaration(tensor);
  int64_t length = std::max<int64_t>(plan.tensors()[tensor].shape[declaration.major], 1);
  int64_t row = roundUp(rowBytes(declaration.format, length), kTmaAlignment);
  cuda::Address sink = zeros(kSinkBytes + row, stream);
  return declaration.access == Access::Input ? sink + kSinkBytes : sink;
}

ParameterValue Module::evaluate(const Plan &plan, const Parameter &parameter,
                                cuda::Stream stream) const {
  ParameterValue value = plan.evaluate(parameter);
  if (const auto *address = std::get_if<AddressParameter>(&parameter);
      address && isEmpty(plan.tensors()[address->tensor]))
    return static_cast<int64_t>(standIn(plan, address->tensor, stream));

  // The driver refuses an extent of zero. A map of a single zero reads as an empty tensor does.
  if (const auto *map = std::get_if<TensorMapParameter>(&parameter);
      map && isEmpty(plan.tensors()[map->tensor])) {
    auto &single = std::get<TensorMap>(value);
    single.address = standIn(plan, map->tensor, stream);
    std::fill_n(single.extents.begin(), single.rank, 1);
    std::fill_n(single.strides.begin() + 1, single.rank - 1, kTmaAlignment);
  }
  return value;
}

Grid Module::gridOf(const Plan &plan, size_t index, const octile_launch_options &options) const {
  const Launch &launch = plan.variant().launches[index];
  const Function &function = functions[plan.variantIndex()][index];
  // The hardware spreads CTAs over idle SMs before it doubles up, so a cap allows one CTA per SM.
  bool capped = options.max_sms > 0 && options.max_sms < smCount;
  int resident =
      capped ? std::min(function.resident, options.max_sms / launch.cluster) : function.resident;
  return {launch, function.handle, plan.clusters(launch, resident, capped),
          launch.dependent && !(options.flags & OCTILE_NO_DEPENDENT_LAUNCH)};
}

void Module::launch(const Plan &plan, const octile_launch_options &options) const {
  auto *stream = static_cast<cuda::Stream>(options.stream);
  bool followsAGap = false;
  for (size_t i = 0; i < plan.variant().launches.size(); ++i) {
    Grid grid = gridOf(plan, i, options);
    // A launch may read at once what the one before it does not write, counting on that one to have
    // waited for all the earlier ones. A launch that is left out has not.
    grid.dependent &= !followsAGap;
    followsAGap = grid.clusters == 0;
    if (followsAGap)
      continue;
    Parameters parameters;
    for (const Parameter &parameter : grid.launch.parameters) {
      ParameterValue value = evaluate(plan, parameter, stream);
      if (const auto *map = std::get_if<TensorMapParameter>(&parameter))
        parameters.add(std::get<TensorMap>(value), plan.declaration(map->tensor).name);
      else
        parameters.add(numberOf(value));
    }
    grid.queue(parameters, stream);
  }
}

} // namespace octile::runtime
