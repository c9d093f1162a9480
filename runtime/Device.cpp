// GPUs and their contexts.

#include "runtime/Device.h"

#include "runtime/Error.h"
#include "runtime/Targets.h"

#include <map>
#include <mutex>

namespace octile::runtime {

using cuda::check;
using cuda::DeviceAttribute;
using cuda::driver;

int currentDevice() {
  int device = 0;
  return driver().currentDevice(&device) == cuda::kSuccess ? device : 0;
}

bool isCurrent(unsigned long long contextId) {
  const cuda::Driver &api = driver();
  cuda::Context context = nullptr;
  unsigned long long id = 0;
  return api.currentContext(&context) == cuda::kSuccess && context &&
         api.contextId(context, &id) == cuda::kSuccess && id == contextId;
}

std::optional<int> deviceOf(const void *address) {
  unsigned type = 0;
  int device = -1;
  std::array asked = {cuda::PointerAttribute::MemoryType, cuda::PointerAttribute::DeviceOrdinal};
  std::array<void *, 2> answers = {&type, &device};
  cuda::Result result = driver().pointerAttributes(asked.size(), asked.data(), answers.data(),
                                                   cuda::addressOf(address));
  if (result != cuda::kSuccess || type == 0 || device < 0)
    return std::nullopt;
  return device;
}

int deviceAttribute(int device, DeviceAttribute attribute) {
  int value = 0;
  check(driver().deviceAttribute(&value, attribute, device), "query the GPU");
  return value;
}

octile_device_info queryDevice(int device) {
  int count = 0;
  check(driver().deviceCount(&count), "count the GPUs");
  if (device < 0 || device >= count)
    fail(OCTILE_NO_DEVICE, "there is no GPU ", device, ": the driver finds ", count);

  octile_device_info info{};
  info.struct_size = sizeof(info);
  info.ordinal = device;
  check(driver().deviceName(info.name, sizeof(info.name) - 1, device), "query the GPU");
  int major = deviceAttribute(device, DeviceAttribute::CapabilityMajor);
  int minor = deviceAttribute(device, DeviceAttribute::CapabilityMinor);
  if (std::pair(major, minor) < std::pair(8, 9))
    fail(OCTILE_NO_DEVICE, "GPU ", device, " (", info.name, ") is sm_", major, minor,
         ", and Octile's kernels need FP8 tensor cores: Ada (sm_89), Hopper (sm_90) or later");
  (major == 9 && minor == 0 ? kHopperTarget : kAdaTarget)
      .copy(info.target, sizeof(info.target) - 1);

  info.sm_count = deviceAttribute(device, DeviceAttribute::SmCount);
  int64_t transfersPerMs = int64_t{2} * deviceAttribute(device, DeviceAttribute::MemoryKilohertz);
  int64_t busBytes = deviceAttribute(device, DeviceAttribute::MemoryBusBits) / 8;
  info.bandwidth = static_cast<int32_t>(transfersPerMs * busBytes / 1'000'000);
  return info;
}

/// Retained for the life of the process, as the CUDA runtime does: releasing the last reference
/// would destroy the code and memory in it.
static cuda::Context primaryContext(int device) {
  static std::mutex mutex;
  static auto &contexts = *new std::map<int, cuda::Context>; // Outlives every static kernel.
  std::scoped_lock lock(mutex);
  cuda::Context &context = contexts[device];
  if (!context) {
    queryDevice(device);
    RelaxedCapture relaxed;
    check(driver().retainPrimaryContext(&context, device), "open the GPU");
  }
  return context;
}

DeviceScope::DeviceScope(int device) {
  check(driver().currentContext(&context), "find the current context");
  if (context && currentDevice() == device)
    return;
  context = primaryContext(device);
  check(driver().pushContext(context), "switch to the GPU's context");
  pushed = true;
}

DeviceScope::~DeviceScope() {
  if (pushed)
    driver().popContext(&context);
}

unsigned long long DeviceScope::contextId() const {
  unsigned long long id = 0;
  check(driver().contextId(context, &id), "identify the context");
  return id;
}

} // namespace octile::runtime
