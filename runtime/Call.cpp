// A call of a kernel in which only the addresses and the stream change.

#include "runtime/Call.h"

#include "runtime/Overlap.h"

#include <algorithm>
#include <cstring>

namespace octile::runtime {

/// Any aligned address would do, since only distances from it are kept.
constexpr cuda::Address kSomeWorkspace = kTmaAlignment;

Call::Call(const Kernel &kernel, std::span<const octile_tensor> given,
           const octile_launch_options &givenOptions)
    : kernel(kernel), arguments(given.begin(), given.end()), options(givenOptions) {
  Plan plan(kernel.manifest, arguments, options.sizes);
  sizes.assign(plan.sizes().values().begin(), plan.sizes().values().end());
  if (options.device < 0)
    options.device = findDevice(plan, arguments.size());
  options.workspace_bytes = plan.workspaceBytes();
  plan.bindWorkspace(cuda::pointerTo(kSomeWorkspace), options.workspace_bytes);

  DeviceScope scope(options.device);
  contextId = scope.contextId();
  const Module &module = kernel.moduleIn(scope, options.device);
  if (std::ranges::any_of(plan.tensors(), isEmpty))
    return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor &tensor = plan.declaration(i);
    uint64_t alignment = std::max(tensor.alignment, elementBytes(tensor.format));
    spans.push_back(
        {reachOf(plan.tensors()[i], tensor), alignment, tensor.access != Access::Input});
  }
  for (size_t i = 0; i < plan.variant().launches.size(); ++i) {
    Step step{module.gridOf(plan, i, options), {}};
    if (step.grid.clusters == 0) {
      steps.clear();
      return;
    }
    step.values.reserve(step.grid.launch.parameters.size());
    for (const Parameter &parameter : step.grid.launch.parameters)
      step.values.push_back(evaluate(plan, parameter));
    steps.push_back(std::move(step));
  }
}

Call::Value Call::evaluate(const Plan &plan, const Parameter &parameter) const {
  using enum Value::Kind;
  auto baseOf = [&](size_t tensor) { return std::min(tensor, arguments.size()); };
  auto startOf = [&](size_t tensor) {
    return tensor < arguments.size() ? cuda::addressOf(arguments[tensor].data) : kSomeWorkspace;
  };
  ParameterValue value = plan.evaluate(parameter);
  if (const auto *of = std::get_if<TensorMapParameter>(&parameter)) {
    TensorMap map = std::get<TensorMap>(value);
    map.address -= startOf(of->tensor);
    return {Map, baseOf(of->tensor), 0, map, &plan.declaration(of->tensor)};
  }
  if (const auto *of = std::get_if<AddressParameter>(&parameter))
    return {Address, baseOf(of->tensor),
            numberOf(value) - static_cast<int64_t>(startOf(of->tensor))};
  if (const auto *of = std::get_if<ScalarParameter>(&parameter))
    return {Scalar, baseOf(of->tensor)};
  return {Fixed, 0, numberOf(value)};
}

bool Call::areAlignedAndApart(void *const *addresses) const {
  for (size_t i = 0; i < spans.size(); ++i) {
    cuda::Address start = cuda::addressOf(addresses[i]);
    if (start == 0 || (start & (spans[i].alignment - 1)) != 0)
      return false;
    for (size_t j = 0; spans[i].isWritten && j < i; ++j) {
      cuda::Address other = cuda::addressOf(addresses[j]);
      if (start < other ? other - start < spans[i].bytes : start - other < spans[j].bytes)
        return false;
    }
  }
  return true;
}

void Call::launch(void *const *addresses, void *workspace, size_t workspaceBytes,
                  void *stream) const {
  bool hasRoom =
      options.workspace_bytes == 0 || (workspace && workspaceBytes >= options.workspace_bytes &&
                                       cuda::addressOf(workspace) % kTmaAlignment == 0);
  if (steps.empty() || !hasRoom || !areAlignedAndApart(addresses) || !isCurrent(contextId)) {
    launchAnew(addresses, workspace, workspaceBytes, stream);
    return;
  }
  for (const Step &step : steps) {
    Parameters parameters;
    for (const Value &value : step.values) {
      void *base = value.base < spans.size() ? addresses[value.base] : workspace;
      switch (value.kind) {
      case Value::Kind::Fixed:
        parameters.add(value.number);
        break;
      case Value::Kind::Address:
        parameters.add(static_cast<int64_t>(cuda::addressOf(base)) + value.number);
        break;
      case Value::Kind::Map: {
        TensorMap map = value.map;
        map.address += cuda::addressOf(base);
        parameters.add(map, value.tensor->name);
        break;
      }
      case Value::Kind::Scalar:
        int32_t bits = 0;
        std::memcpy(&bits, base, sizeof bits);
        parameters.add(bits);
      }
    }
    step.grid.queue(parameters, static_cast<cuda::Stream>(stream));
  }
}

void Call::launchAnew(void *const *addresses, void *workspace, size_t workspaceBytes,
                      void *stream) const {
  std::array<octile_tensor, kMaxTensors> moved;
  for (size_t i = 0; i < arguments.size(); ++i) {
    moved[i] = arguments[i];
    moved[i].data = addresses[i];
  }
  octile_launch_options own = options;
  own.sizes = sizes.data();
  own.workspace = workspace;
  own.workspace_bytes = workspaceBytes;
  own.stream = stream;
  kernel.launch({moved.data(), arguments.size()}, own);
}

} // namespace octile::runtime
