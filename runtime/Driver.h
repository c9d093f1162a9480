// The part of the CUDA driver's ABI that Octile uses, declared here so that building needs no
// toolkit and loading needs no driver. A unit test compares it with cuda.h.

#pragma once

#include "octile/runtime.h"

#include <array>
#include <string>

namespace octile::runtime::cuda {

using Result = int;
using Context = struct OpaqueContext *;
using Module = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Stream = struct OpaqueStream *;
using Event = struct OpaqueEvent *;
using Graph = struct OpaqueGraph *;
using GraphExec = struct OpaqueGraphExec *;
using Address = unsigned long long;

constexpr Result kSuccess = 0;
constexpr Result kNoDevice = 100;

enum class DeviceAttribute : uint32_t {
  SmCount = 16,
  MemoryKilohertz = 36,
  MemoryBusBits = 37,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  SharedBytesPerSm = 81
};
enum class PointerAttribute : uint32_t { MemoryType = 2, DeviceOrdinal = 9 };
enum class FunctionAttribute : uint32_t { MaxDynamicSharedBytes = 8, NonPortableCluster = 14 };
enum class JitOption : uint32_t { ErrorLog = 5, ErrorLogBytes = 6 };
enum class CaptureMode : uint32_t { Global = 0, Relaxed = 2 };
enum class LaunchAttributeId : uint32_t {
  Ignore = 0,
  ClusterShape = 4,
  ProgrammaticSerialization = 6
};
enum class MapType : uint32_t { U8 = 0, I32 = 3, F16 = 6, F32 = 7, BF16 = 9 };
enum class MapInterleave : uint32_t { None = 0 };
enum class MapSwizzle : uint32_t { None = 0, Bytes32 = 1, Bytes64 = 2, Bytes128 = 3 };
enum class MapPromotion : uint32_t { Bytes256 = 3 };
enum class MapFill : uint32_t { Zero = 0 };
constexpr unsigned kNonBlockingStream = 1;

struct alignas(128) EncodedMap {
  std::array<uint64_t, 16> words;
};

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<uint32_t, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned sharedBytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

// X(member, exported symbol, parameters...). Every function returns a Result.
#define OCTILE_DRIVER_FUNCTIONS(X)                                                                 \
  X(init, cuInit, unsigned)                                                                        \
  X(errorString, cuGetErrorString, Result, const char **)                                          \
  X(deviceCount, cuDeviceGetCount, int *)                                                          \
  X(deviceName, cuDeviceGetName, char *, int, int)                                                 \
  X(deviceAttribute, cuDeviceGetAttribute, int *, DeviceAttribute, int)                            \
  X(pointerAttributes, cuPointerGetAttributes, unsigned, PointerAttribute *, void **, Address)     \
  X(retainPrimaryContext, cuDevicePrimaryCtxRetain, Context *, int)                                \
  X(currentContext, cuCtxGetCurrent, Context *)                                                    \
  X(currentDevice, cuCtxGetDevice, int *)                                                          \
  X(contextId, cuCtxGetId, Context, unsigned long long *)                                          \
  X(pushContext, cuCtxPushCurrent_v2, Context)                                                     \
  X(popContext, cuCtxPopCurrent_v2, Context *)                                                     \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, CaptureMode *)                         \
  X(loadModule, cuModuleLoadDataEx, Module *, const void *, unsigned, JitOption *, void **)        \
  X(unloadModule, cuModuleUnload, Module)                                                          \
  X(findFunction, cuModuleGetFunction, Function *, Module, const char *)                           \
  X(setFunctionAttribute, cuFuncSetAttribute, Function, FunctionAttribute, int)                    \
  X(residentBlocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, Function, int, size_t)     \
  X(residentClusters, cuOccupancyMaxActiveClusters, int *, Function, const LaunchConfig *)         \
  X(encodeMap, cuTensorMapEncodeTiled, EncodedMap *, MapType, uint32_t, void *, const uint64_t *,  \
    const uint64_t *, const uint32_t *, const uint32_t *, MapInterleave, MapSwizzle, MapPromotion, \
    MapFill)                                                                                       \
  X(launch, cuLaunchKernelEx, const LaunchConfig *, Function, void **, void **)                    \
  X(allocate, cuMemAlloc_v2, Address *, size_t)                                                    \
  X(free, cuMemFree_v2, Address)                                                                   \
  X(fillAsync, cuMemsetD8Async, Address, unsigned char, size_t, Stream)                            \
  X(upload, cuMemcpyHtoD_v2, Address, const void *, size_t)                                        \
  X(download, cuMemcpyDtoH_v2, void *, Address, size_t)                                            \
  X(copyAsync, cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)                             \
  X(synchronize, cuStreamSynchronize, Stream)                                                      \
  X(createStream, cuStreamCreate, Stream *, unsigned)                                              \
  X(destroyStream, cuStreamDestroy_v2, Stream)                                                     \
  X(beginCapture, cuStreamBeginCapture_v2, Stream, CaptureMode)                                    \
  X(endCapture, cuStreamEndCapture, Stream, Graph *)                                               \
  X(destroyGraph, cuGraphDestroy, Graph)                                                           \
  X(instantiateGraph, cuGraphInstantiateWithFlags, GraphExec *, Graph, unsigned long long)         \
  X(launchGraph, cuGraphLaunch, GraphExec, Stream)                                                 \
  X(destroyGraphExec, cuGraphExecDestroy, GraphExec)                                               \
  X(createEvent, cuEventCreate, Event *, unsigned)                                                 \
  X(recordEvent, cuEventRecord, Event, Stream)                                                     \
  X(elapsedTime, cuEventElapsedTime, float *, Event, Event)                                        \
  X(destroyEvent, cuEventDestroy_v2, Event)

struct Driver {
#define OCTILE_DECLARE(member, symbol, ...) Result (*member)(__VA_ARGS__);
  OCTILE_DRIVER_FUNCTIONS(OCTILE_DECLARE)
#undef OCTILE_DECLARE
};

/// Opens and initialises libcuda.so.1 on first use. Throws an Error if it cannot.
const Driver &driver();

/// The driver's words for a result, with its number.
std::string describe(Result result);

[[noreturn]] void failCall(Result result, const char *action);

/// Throws "could not <action>: <the driver's reason>" unless the call succeeded.
inline void check(Result result, const char *action) {
  if (result != kSuccess)
    failCall(result, action);
}

inline Address addressOf(const void *pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline void *pointerTo(Address address) { return reinterpret_cast<void *>(address); }

} // namespace octile::runtime::cuda
