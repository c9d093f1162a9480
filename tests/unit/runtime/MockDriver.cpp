// A stand-in for libcuda.so.1 with two H100s, whose device memory is host memory.

#include "tests/unit/runtime/MockDriver.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace octile::mock {

State &state() {
  static auto &shared = *new State;
  return shared;
}

cuda::Context createContext(int device) {
  std::scoped_lock lock(state().mutex);
  Context &context = state().contexts.emplace_back(Context{device, state().contexts.size() + 1});
  return reinterpret_cast<cuda::Context>(&context);
}

} // namespace octile::mock

using namespace octile::runtime::cuda;
namespace mock = octile::mock;
using mock::state;

namespace {

constexpr Result kInvalidValue = 1, kInvalidDevice = 101, kInvalidImage = 200,
                 kInvalidContext = 201, kInvalidHandle = 400, kNotFound = 500,
                 kCaptureUnsupported = 900, kCaptureInvalidated = 901;

/// The SMs of each group that a cluster must lie within.
constexpr std::array kGroups = {16, 16, 16, 16, 16, 16, 18, 18};
constexpr int kSharedPerSm = 228 * 1024, kReservedPerCta = 1024, kDefaultSharedLimit = 48 * 1024;

struct LoadedFunction {
  std::string name;
  unsigned long long context;
  int sharedLimit = kDefaultSharedLimit;
};

struct LoadedModule {
  std::string image;
  std::list<LoadedFunction> functions;
};

thread_local std::vector<mock::Context *> contextStack;
thread_local CaptureMode captureMode = CaptureMode::Global;

mock::Context *current() { return contextStack.empty() ? nullptr : contextStack.back(); }
LoadedFunction &unwrap(Function function) { return *reinterpret_cast<LoadedFunction *>(function); }

/// Calls that allocate or load break a capture, unless the thread has relaxed its mode.
Result beginUnsafeCall() {
  if (!current())
    return kInvalidContext;
  if (!state().capturing || captureMode == CaptureMode::Relaxed)
    return kSuccess;
  state().captureBroken = true;
  return kCaptureUnsupported;
}

const mock::Allocation *allocationOf(Address address, size_t size) {
  std::scoped_lock lock(state().mutex);
  auto next = state().allocations.upper_bound(address);
  if (next == state().allocations.begin())
    return nullptr;
  auto &[start, allocation] = *--next;
  return address + size <= start + allocation.size ? &allocation : nullptr;
}

int blocksPerSm(unsigned threads, size_t sharedBytes) {
  return std::min<int>(2048 / threads, kSharedPerSm / (sharedBytes + kReservedPerCta));
}

const LaunchAttribute *findAttribute(const LaunchConfig &config, LaunchAttributeId id) {
  for (unsigned i = 0; i < config.attributeCount; ++i)
    if (config.attributes[i].id == id)
      return &config.attributes[i];
  return nullptr;
}

unsigned clusterOf(const LaunchConfig &config) {
  const LaunchAttribute *shape = findAttribute(config, LaunchAttributeId::ClusterShape);
  return shape ? shape->value[0] * shape->value[1] * shape->value[2] : 1;
}

bool suits(const LaunchConfig &config, const LoadedFunction &function) {
  return config.grid[0] > 0 && config.grid[1] * config.grid[2] == 1 && config.block[0] > 0 &&
         config.block[1] * config.block[2] == 1 && clusterOf(config) > 0 &&
         config.grid[0] % clusterOf(config) == 0 &&
         static_cast<int>(config.sharedBytes) <= function.sharedLimit;
}

/// For the objects that have no state here: streams, events and graphs.
template <typename Handle>
Result create(Handle *handle) {
  *handle = reinterpret_cast<Handle>(&state());
  return current() ? kSuccess : kInvalidContext;
}

Result use(const void *handle) { return handle == &state() ? kSuccess : kInvalidHandle; }

Result copy(void *to, const void *from, size_t size, bool valid) {
  if (!current() || !valid)
    return current() ? kInvalidValue : kInvalidContext;
  if (state().movesData)
    std::memcpy(to, from, size);
  return kSuccess;
}

} // namespace

extern "C" {

// Declared from the runtime's table, so that a definition below cannot differ from it.
#define OCTILE_DECLARE(member, symbol, ...) Result symbol(__VA_ARGS__);
OCTILE_DRIVER_FUNCTIONS(OCTILE_DECLARE)
#undef OCTILE_DECLARE

Result cuInit(unsigned) {
  if (const char *capability = std::getenv("OCTILE_MOCK_CAPABILITY"))
    state().capabilities = {std::stoi(capability)};
  state().movesData = !std::getenv("OCTILE_MOCK_NO_DATA");
  return state().capabilities[0] == 0 ? kNoDevice : kSuccess;
}

Result cuGetErrorString(Result, const char **text) {
  *text = "mock error";
  return kSuccess;
}

Result cuDeviceGetCount(int *count) {
  *count = static_cast<int>(state().capabilities.size());
  return kSuccess;
}

Result cuDeviceGetName(char *name, int size, int) {
  std::strncpy(name, "Mock GPU", size);
  return kSuccess;
}

Result cuDeviceGetAttribute(int *value, DeviceAttribute attribute, int device) {
  if (device < 0 || device >= std::ssize(state().capabilities))
    return kInvalidDevice;
  std::map<DeviceAttribute, int> values = {
      {DeviceAttribute::SmCount, 132},
      {DeviceAttribute::MemoryKilohertz, 2'619'000},
      {DeviceAttribute::MemoryBusBits, 5120},
      {DeviceAttribute::CapabilityMajor, state().capabilities[device] / 10},
      {DeviceAttribute::CapabilityMinor, state().capabilities[device] % 10},
      {DeviceAttribute::SharedBytesPerSm, kSharedPerSm}};
  *value = values.at(attribute);
  return kSuccess;
}

Result cuPointerGetAttributes(unsigned count, PointerAttribute *asked, void **answers,
                              Address address) {
  std::scoped_lock lock(state().mutex);
  ++state().pointersQueried;
  const mock::Allocation *allocation = allocationOf(address, 1);
  for (unsigned i = 0; i < count; ++i) {
    bool type = asked[i] == PointerAttribute::MemoryType;
    *static_cast<int *>(answers[i]) =
        allocation ? (type ? 2 : allocation->device) : (type ? 0 : -2);
  }
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(Context *context, int device) {
  std::scoped_lock lock(state().mutex);
  mock::Context *&primary = state().primaryContexts[device];
  if (!primary)
    primary = reinterpret_cast<mock::Context *>(mock::createContext(device));
  *context = reinterpret_cast<Context>(primary);
  return kSuccess;
}

Result cuCtxGetCurrent(Context *context) {
  *context = reinterpret_cast<Context>(current());
  return kSuccess;
}

Result cuCtxGetDevice(int *device) {
  if (!current())
    return kInvalidContext;
  *device = current()->device;
  return kSuccess;
}

Result cuCtxGetId(Context context, unsigned long long *id) {
  *id = reinterpret_cast<mock::Context *>(context)->id;
  return kSuccess;
}

Result cuCtxPushCurrent_v2(Context context) {
  contextStack.push_back(reinterpret_cast<mock::Context *>(context));
  return kSuccess;
}

Result cuCtxPopCurrent_v2(Context *context) {
  if (!current())
    return kInvalidContext;
  cuCtxGetCurrent(context);
  contextStack.pop_back();
  return kSuccess;
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode *mode) {
  std::swap(*mode, captureMode);
  return kSuccess;
}

Result cuModuleLoadDataEx(Module *module, const void *code, unsigned, JitOption *, void **values) {
  std::scoped_lock lock(state().mutex);
  if (Result result = beginUnsafeCall())
    return result;
  std::string image = static_cast<const char *>(code);
  bool cubin = image.starts_with("\177ELF");
  if (cubin ? state().refuseCubins : image.find(".entry") == std::string::npos) {
    std::strncpy(static_cast<char *>(values[0]), "mock log", addressOf(values[1]));
    return kInvalidImage;
  }
  state().loadedImages.push_back(image);
  ++state().liveModules;
  *module = reinterpret_cast<Module>(new LoadedModule{cubin ? "" : image, {}});
  return kSuccess;
}

Result cuModuleUnload(Module module) {
  std::scoped_lock lock(state().mutex);
  if (Result result = beginUnsafeCall())
    return result;
  --state().liveModules;
  delete reinterpret_cast<LoadedModule *>(module);
  return kSuccess;
}

Result cuModuleGetFunction(Function *function, Module module, const char *name) {
  auto &loaded = *reinterpret_cast<LoadedModule *>(module);
  if (!loaded.image.empty() && loaded.image.find(name) == std::string::npos)
    return kNotFound;
  loaded.functions.push_back({name, current()->id});
  *function = reinterpret_cast<Function>(&loaded.functions.back());
  return kSuccess;
}

Result cuFuncSetAttribute(Function function, FunctionAttribute attribute, int value) {
  if (attribute == FunctionAttribute::MaxDynamicSharedBytes)
    unwrap(function).sharedLimit = value;
  return value <= kSharedPerSm - kReservedPerCta ? kSuccess : kInvalidValue;
}

Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Function function, int threads,
                                                   size_t sharedBytes) {
  bool allowed = static_cast<int>(sharedBytes) <= unwrap(function).sharedLimit;
  *blocks = allowed ? blocksPerSm(threads, sharedBytes) : 0;
  return kSuccess;
}

Result cuOccupancyMaxActiveClusters(int *clusters, Function function, const LaunchConfig *config) {
  if (!suits(*config, unwrap(function)) || !findAttribute(*config, LaunchAttributeId::ClusterShape))
    return kInvalidValue;
  *clusters = 0;
  for (int sms : kGroups)
    *clusters += sms * blocksPerSm(config->block[0], config->sharedBytes) / clusterOf(*config);
  return kSuccess;
}

Result cuTensorMapEncodeTiled(EncodedMap *encoded, MapType type, uint32_t rank, void *address,
                              const uint64_t *extents, const uint64_t *strides, const uint32_t *box,
                              const uint32_t *steps, MapInterleave, MapSwizzle swizzle,
                              MapPromotion, MapFill) {
  std::scoped_lock lock(state().mutex);
  if (!current())
    return kInvalidContext;
  bool valid = addressOf(encoded) % 64 == 0 && address && addressOf(address) % 16 == 0 && strides;
  mock::Map map{addressOf(address), type, swizzle, rank, {}, {}, {}};
  for (uint32_t i = 0; i < rank; ++i) {
    map.extents.at(i) = extents[i];
    map.box[i] = box[i];
    valid &= extents[i] >= 1 && extents[i] <= 1ULL << 32 && box[i] >= 1 && box[i] <= 256 &&
             steps[i] == 1;
    if (i == 0)
      continue;
    map.strides[i - 1] = strides[i - 1];
    valid &= strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40;
  }
  std::memcpy(encoded, &map, sizeof(map));
  ++state().mapsEncoded;
  return valid ? kSuccess : kInvalidValue;
}

Result cuLaunchKernelEx(const LaunchConfig *config, Function handle, void **parameters, void **) {
  std::scoped_lock lock(state().mutex);
  const LoadedFunction &function = unwrap(handle);
  if (!current() || current()->id != function.context)
    return kInvalidHandle;
  if (!suits(*config, function))
    return kInvalidValue;
  if (!state().recordLaunches)
    return kSuccess;
  const auto *dependent = findAttribute(*config, LaunchAttributeId::ProgrammaticSerialization);
  mock::Launch launch{function.name,
                      function.context,
                      config->stream,
                      config->grid[0],
                      config->block[0],
                      config->sharedBytes,
                      clusterOf(*config),
                      dependent && dependent->value[0] == 1,
                      {}};
  for (size_t size : state().parameterBytes)
    launch.parameters.emplace_back(static_cast<char *>(parameters[launch.parameters.size()]), size);
  state().launches.push_back(launch);
  return kSuccess;
}

Result cuMemAlloc_v2(Address *address, size_t size) {
  std::scoped_lock lock(state().mutex);
  if (Result result = size == 0 ? kInvalidValue : beginUnsafeCall())
    return result;
  *address = addressOf(std::aligned_alloc(256, (size + 255) / 256 * 256));
  state().allocations[*address] = {size, current()->device};
  return kSuccess;
}

Result cuMemFree_v2(Address address) {
  std::scoped_lock lock(state().mutex);
  if (Result result = state().allocations.erase(address) ? beginUnsafeCall() : kInvalidValue)
    return result;
  std::free(pointerTo(address));
  return kSuccess;
}

Result cuMemsetD8Async(Address address, unsigned char value, size_t size, Stream) {
  if (!allocationOf(address, size))
    return kInvalidValue;
  if (state().movesData)
    std::memset(pointerTo(address), value, size);
  return kSuccess;
}

Result cuMemcpyHtoD_v2(Address to, const void *from, size_t size) {
  return copy(pointerTo(to), from, size, allocationOf(to, size));
}

Result cuMemcpyDtoH_v2(void *to, Address from, size_t size) {
  return copy(to, pointerTo(from), size, allocationOf(from, size));
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Stream) {
  return copy(pointerTo(to), pointerTo(from), size,
              allocationOf(to, size) && allocationOf(from, size));
}

Result cuStreamSynchronize(Stream) { return beginUnsafeCall(); }
Result cuStreamCreate(Stream *stream, unsigned) { return create(stream); }
Result cuStreamDestroy_v2(Stream stream) { return use(stream); }

Result cuStreamBeginCapture_v2(Stream stream, CaptureMode) {
  state().capturing = true;
  state().captureBroken = false;
  return use(stream);
}

Result cuStreamEndCapture(Stream, Graph *graph) {
  state().capturing = false;
  return state().captureBroken ? kCaptureInvalidated : create(graph);
}

Result cuGraphDestroy(Graph graph) { return use(graph); }
Result cuGraphInstantiateWithFlags(GraphExec *exec, Graph, unsigned long long) {
  return create(exec);
}
Result cuGraphLaunch(GraphExec exec, Stream) { return use(exec); }
Result cuGraphExecDestroy(GraphExec exec) { return use(exec); }
Result cuEventCreate(Event *event, unsigned) { return create(event); }
Result cuEventRecord(Event event, Stream) { return use(event); }
Result cuEventDestroy_v2(Event event) { return use(event); }

Result cuEventElapsedTime(float *milliseconds, Event, Event) {
  *milliseconds = 1;
  return kSuccess;
}

} // extern "C"
