// Compares the runtime's declarations of the driver with NVIDIA's cuda.h.

#include "runtime/Driver.h"

#include <gtest/gtest.h>

#ifdef OCTILE_HAS_CUDA_H

#include <cuda.h>

namespace octile::runtime::cuda {
namespace {

/// Our name for each of NVIDIA's types.
template <typename Theirs>
struct Ours {
  using Type = Theirs;
};
template <typename Theirs>
struct Ours<Theirs *> {
  using Type = typename Ours<Theirs>::Type *;
};
template <typename Theirs>
struct Ours<const Theirs> {
  using Type = const typename Ours<Theirs>::Type;
};
template <typename... Parameters>
struct Ours<CUresult(Parameters...)> {
  using Type = Result(typename Ours<Parameters>::Type...);
};
#define SAME(theirs, ours)                                                                         \
  template <>                                                                                      \
  struct Ours<theirs> {                                                                            \
    static_assert(sizeof(theirs) == sizeof(ours) && alignof(theirs) <= alignof(ours));             \
    using Type = ours;                                                                             \
  }
SAME(CUresult, Result);
SAME(CUcontext, Context);
SAME(CUmodule, Module);
SAME(CUfunction, Function);
SAME(CUstream, Stream);
SAME(CUevent, Event);
SAME(CUgraph, Graph);
SAME(CUgraphExec, GraphExec);
SAME(CUdevice_attribute, DeviceAttribute);
SAME(CUpointer_attribute, PointerAttribute);
SAME(CUfunction_attribute, FunctionAttribute);
SAME(CUjit_option, JitOption);
SAME(CUstreamCaptureMode, CaptureMode);
SAME(CUtensorMap, EncodedMap);
SAME(CUtensorMapDataType, MapType);
SAME(CUtensorMapInterleave, MapInterleave);
SAME(CUtensorMapSwizzle, MapSwizzle);
SAME(CUtensorMapL2promotion, MapPromotion);
SAME(CUtensorMapFloatOOBfill, MapFill);
SAME(CUlaunchAttribute, LaunchAttribute);
SAME(CUlaunchConfig, LaunchConfig);

TEST(DriverAbiTest, FunctionsHaveTheSameTypes) {
#define CHECK(member, symbol, ...)                                                                 \
  EXPECT_TRUE((std::is_same_v<Ours<decltype(symbol)>::Type, Result(__VA_ARGS__)>)) << #symbol;
  OCTILE_DRIVER_FUNCTIONS(CHECK)
}

TEST(DriverAbiTest, StructsHaveTheSameLayout) {
  EXPECT_EQ(offsetof(LaunchConfig, grid), offsetof(CUlaunchConfig, gridDimX));
  EXPECT_EQ(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
  EXPECT_EQ(offsetof(LaunchConfig, sharedBytes), offsetof(CUlaunchConfig, sharedMemBytes));
  EXPECT_EQ(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
  EXPECT_EQ(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
  EXPECT_EQ(offsetof(LaunchConfig, attributeCount), offsetof(CUlaunchConfig, numAttrs));
  EXPECT_EQ(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value.clusterDim.x));
  EXPECT_EQ(offsetof(LaunchAttribute, value),
            offsetof(CUlaunchAttribute, value.programmaticStreamSerializationAllowed));
}

TEST(DriverAbiTest, ConstantsHaveTheSameValues) {
#define EQUAL(ours, theirs) EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))
  EQUAL(kSuccess, CUDA_SUCCESS);
  EQUAL(kNoDevice, CUDA_ERROR_NO_DEVICE);
  EQUAL(kNonBlockingStream, CU_STREAM_NON_BLOCKING);
  EQUAL(DeviceAttribute::SmCount, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  EQUAL(DeviceAttribute::MemoryKilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  EQUAL(DeviceAttribute::MemoryBusBits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  EQUAL(DeviceAttribute::CapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  EQUAL(DeviceAttribute::CapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  EQUAL(DeviceAttribute::SharedBytesPerSm,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  EQUAL(PointerAttribute::MemoryType, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  EQUAL(PointerAttribute::DeviceOrdinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  EQUAL(FunctionAttribute::MaxDynamicSharedBytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  EQUAL(FunctionAttribute::NonPortableCluster, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  EQUAL(JitOption::ErrorLog, CU_JIT_ERROR_LOG_BUFFER);
  EQUAL(JitOption::ErrorLogBytes, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
  EQUAL(CaptureMode::Global, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EQUAL(CaptureMode::Relaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
  EQUAL(LaunchAttributeId::ClusterShape, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  EQUAL(LaunchAttributeId::ProgrammaticSerialization,
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EQUAL(MapType::U8, CU_TENSOR_MAP_DATA_TYPE_UINT8);
  EQUAL(MapType::I32, CU_TENSOR_MAP_DATA_TYPE_INT32);
  EQUAL(MapType::F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  EQUAL(MapType::F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
  EQUAL(MapType::BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
  EQUAL(MapInterleave::None, CU_TENSOR_MAP_INTERLEAVE_NONE);
  EQUAL(MapSwizzle::None, CU_TENSOR_MAP_SWIZZLE_NONE);
  EQUAL(MapSwizzle::Bytes32, CU_TENSOR_MAP_SWIZZLE_32B);
  EQUAL(MapSwizzle::Bytes64, CU_TENSOR_MAP_SWIZZLE_64B);
  EQUAL(MapSwizzle::Bytes128, CU_TENSOR_MAP_SWIZZLE_128B);
  EQUAL(MapPromotion::Bytes256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  EQUAL(MapFill::Zero, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

} // namespace
} // namespace octile::runtime::cuda

#else

TEST(DriverAbiTest, NeedsTheToolkit) { GTEST_SKIP() << "cuda.h was not found"; }

#endif
