// Tests launching through the C API, against the mock driver.

#include "octile/call.h"
#include "runtime/Device.h"
#include "tests/unit/runtime/Fixtures.h"
#include "tests/unit/runtime/MockDriver.h"

#include <cstring>
#include <thread>

/// Counts the thread's allocations, the shared library's included.
static thread_local int allocations = 0;

void *operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace octile::runtime::fixtures {
namespace {

using mock::state;

constexpr const char *kPtx = ".entry tiles .entry partial .entry reduce";

template <typename Value>
Value parameter(size_t index) {
  Value value;
  std::memcpy(&value, state().launches.back().parameters.at(index).data(), sizeof(value));
  return value;
}

/// Whether the bytes lie within one allocation, and are all zero.
bool holdsZeros(cuda::Address address, size_t size) {
  std::string bytes(size, 1);
  DeviceScope scope(0);
  return cuda::driver().download(bytes.data(), address, size) == cuda::kSuccess &&
         bytes == std::string(size, 0);
}

/// Makes a context current for a while, as a caller would.
struct Current {
  explicit Current(cuda::Context context) : context(context) {
    cuda::driver().pushContext(context);
  }
  ~Current() {
    cuda::Context popped = nullptr;
    cuda::driver().popContext(&popped);
    EXPECT_EQ(popped, context);
  }
  cuda::Context context;
};

struct LaunchTest : ::testing::Test {
  LaunchTest() {
    state().capabilities = {90, 90};
    state().refuseCubins = false;
    state().recordLaunches = true;
    state().parameterBytes = {128, 128, 8, 8, 4};
    state().launches.clear();
    state().loadedImages.clear();
    state().allocations.clear();
    for (TensorIndex index : {A, Scales, B, D})
      place(index, 0);
  }

  void place(TensorIndex index, int device) {
    state().allocations[cuda::addressOf(tensors[index].data)] = {size_t{1} << 39, device};
  }

  Kernel build(const std::string &ptx = kPtx, std::string_view cubin = {}) const {
    return Kernel::create(printManifest(manifest), ptx, cubin);
  }

  unsigned gridOf(int cluster, int sharedBytes, int occupancy, int waves = 1) {
    Launch &launch = manifest.variants[1].launches[0];
    launch.cluster = cluster;
    launch.sharedBytes = sharedBytes;
    launch.occupancy = occupancy;
    launch.waves = waves;
    build().launch(tensors, options);
    return state().launches.back().grid;
  }

  Manifest manifest = matmulManifest();
  std::vector<octile_tensor> tensors = matmulTensors(8192, 4096, 1000);
  LaunchOptions options;
  Kernel kernel = build();
};

TEST_F(LaunchTest, PassesTheShapeAndEachParameter) {
  options.stream = &options;
  kernel.launch(tensors, options);
  ASSERT_EQ(state().launches.size(), 1);
  const mock::Launch &launch = state().launches[0];
  EXPECT_EQ(launch.function, "tiles");
  EXPECT_EQ(launch.stream, options.stream);
  EXPECT_EQ(launch.grid, 132);
  EXPECT_EQ(launch.threads, 384);
  EXPECT_EQ(launch.cluster, 2);
  EXPECT_EQ(launch.sharedBytes, 200 * 1024);
  EXPECT_TRUE(launch.dependent);

  auto a = parameter<mock::Map>(0), d = parameter<mock::Map>(1);
  EXPECT_EQ(a.address, cuda::addressOf(tensors[A].data));
  EXPECT_EQ(a.type, cuda::MapType::U8);
  EXPECT_EQ(a.swizzle, cuda::MapSwizzle::Bytes128);
  EXPECT_THAT(a.extents, ElementsAre(1000, 8192, 0, 0, 0));
  EXPECT_THAT(a.strides, ElementsAre(1008, 0, 0, 0));
  EXPECT_THAT(a.box, ElementsAre(128, 64, 0, 0, 0));
  EXPECT_EQ(d.type, cuda::MapType::BF16);
  EXPECT_EQ(d.swizzle, cuda::MapSwizzle::Bytes64);
  EXPECT_EQ(d.strides[0], 8192);
  EXPECT_EQ(parameter<cuda::Address>(2), cuda::addressOf(tensors[Scales].data));
  EXPECT_EQ(parameter<int64_t>(3), 8192 * 4);
  EXPECT_EQ(parameter<int32_t>(4), 8);
}

TEST_F(LaunchTest, SwitchesDependentLaunchOff) {
  options.flags = OCTILE_NO_DEPENDENT_LAUNCH;
  kernel.launch(tensors, options);
  EXPECT_FALSE(state().launches.at(0).dependent);
}

TEST_F(LaunchTest, DoesNotOverlapALaunchWhoseForerunnerIsLeftOut) {
  std::vector<Launch> &launches = manifest.variants.back().launches;
  launches.resize(4, Launch(launches.front()));
  launches[1].work = constant(0);
  build().launch(tensors, options);
  ASSERT_EQ(state().launches.size(), 3);
  EXPECT_TRUE(state().launches[0].dependent);
  EXPECT_FALSE(state().launches[1].dependent);
  EXPECT_TRUE(state().launches[2].dependent);
}

TEST_F(LaunchTest, FillsTheDeviceUpToTheManifestsOccupancy) {
  EXPECT_EQ(gridOf(1, 1024, 1), 132);
  EXPECT_EQ(gridOf(1, 1024, 2), 264);
  EXPECT_EQ(gridOf(1, 200 * 1024, 2), 132);
  EXPECT_EQ(gridOf(1, 1024, 2, /*waves=*/3), 792);
  EXPECT_EQ(gridOf(3, 200 * 1024, 1), 126);
  EXPECT_EQ(gridOf(3, 1024, 1), 126);
  EXPECT_EQ(state().launches.back().sharedBytes, 1024);
  EXPECT_EQ(gridOf(8, 1024, 2), 256);
}

TEST_F(LaunchTest, StaysUnderACapOnSms) {
  options.max_sms = 41;
  EXPECT_EQ(gridOf(2, 1024, 1), 40);
  EXPECT_EQ(gridOf(1, 1024, 2, /*waves=*/3), 41);
  options.max_sms = 1;
  EXPECT_EQ(gridOf(2, 1024, 1), 2);
  options.max_sms = 132;
  EXPECT_EQ(gridOf(1, 1024, 2, /*waves=*/3), 792);
}

TEST_F(LaunchTest, RunsEachLaunchWithTheWorkspace) {
  tensors = matmulTensors(3, 50, 128);
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors)), "the workspace has 0 bytes; expected 1024");
  options.workspace_bytes = kernel.workspace(tensors);
  options.workspace = cuda::pointerTo(0x1000);
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors, options)), "the workspace is not in GPU memory");
  state().allocations[0x1000] = {1024, 0};
  kernel.launch(tensors, options);
  ASSERT_EQ(state().launches.size(), 2);
  EXPECT_EQ(state().launches[0].function, "partial");
  EXPECT_EQ(state().launches[1].function, "reduce");
  state().launches.pop_back();
  EXPECT_EQ(parameter<uint64_t>(2), 0x1100);
}

TEST_F(LaunchTest, LaunchesNothingForAnEmptyOutput) {
  kernel.launch(matmulTensors(300, 0, 128));
  EXPECT_TRUE(state().launches.empty());
}

TEST_F(LaunchTest, GivesAnEmptySumAMapOfZeros) {
  tensors = matmulTensors(300, 128, 0);
  tensors[A].data = tensors[Scales].data = tensors[B].data = nullptr;
  kernel.launch(tensors);
  auto a = parameter<mock::Map>(0);
  EXPECT_THAT(a.extents, ElementsAre(1, 1, 0, 0, 0));
  EXPECT_TRUE(holdsZeros(a.address, 16));
}

TEST_F(LaunchTest, GivesAnEmptyInputAWholeRowOfZeros) {
  for (int64_t rows : {300, 100'000, 17}) {
    tensors = matmulTensors(rows, 128, 0);
    tensors[A].data = tensors[Scales].data = tensors[B].data = nullptr;
    kernel.launch(tensors);
    EXPECT_TRUE(holdsZeros(parameter<cuda::Address>(2), 4 * rows));
    EXPECT_EQ(parameter<int64_t>(3), 0);
  }
}

TEST_F(LaunchTest, RepeatsWithNoLoadingEncodingOrAllocating) {
  kernel.launch(tensors);
  state().recordLaunches = false;
  int encoded = state().mapsEncoded, queried = state().pointersQueried, allocated = allocations;
  options.device = 0;
  kernel.launch(tensors, options);
  EXPECT_EQ(allocations, allocated);
  EXPECT_EQ(state().mapsEncoded, encoded);
  EXPECT_EQ(state().pointersQueried, queried);
  EXPECT_EQ(state().loadedImages.size(), 1);
}

TEST_F(LaunchTest, NeverReusesAStaleMap) {
  for (int64_t pitch = 1008; pitch < 20'000; pitch += 16) {
    tensors[A].strides[0] = pitch;
    kernel.launch(tensors);
    ASSERT_EQ(parameter<mock::Map>(0).strides[0], pitch);
  }
}

TEST_F(LaunchTest, UsesThePrimaryContextOnNewThreadsAndLeavesNoneCurrent) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i)
    threads.emplace_back([&] {
      kernel.launch(tensors);
      cuda::Context context = nullptr;
      cuda::driver().currentContext(&context);
      EXPECT_EQ(context, nullptr);
    });
  threads.clear();
  ASSERT_EQ(state().launches.size(), 8);
  EXPECT_EQ(state().launches[7].context, state().primaryContexts[0]->id);
  EXPECT_EQ(state().loadedImages.size(), 1);
}

TEST_F(LaunchTest, UsesTheCallersContextOnlyOnTheTensorsDevice) {
  Current own(mock::createContext(0));
  kernel.launch(tensors);
  EXPECT_EQ(state().launches.back().context, reinterpret_cast<mock::Context *>(own.context)->id);
  for (TensorIndex index : {A, Scales, B, D})
    place(index, 1);
  kernel.launch(tensors);
  EXPECT_EQ(state().launches.back().context, state().primaryContexts[1]->id);
}

TEST_F(LaunchTest, LoadsAgainAfterAReset) {
  kernel.launch(tensors);
  state().primaryContexts[0]->id += 1000;
  kernel.launch(tensors);
  EXPECT_EQ(state().loadedImages.size(), 2);
}

TEST_F(LaunchTest, FirstCallAndUnloadingLeaveACaptureWhole) {
  int modules = state().liveModules;
  state().capturing = true;
  build().launch(matmulTensors(300, 128, 0));
  state().capturing = false;
  EXPECT_FALSE(state().captureBroken);
  EXPECT_EQ(state().liveModules, modules);
}

TEST_F(LaunchTest, PrefersTheCubinAndFallsBackOnThePtx) {
  build(kPtx, "\177ELF").prepare();
  state().refuseCubins = true;
  build(kPtx, "\177ELF").prepare();
  EXPECT_THAT(state().loadedImages, ElementsAre("\177ELF", kPtx));
  EXPECT_EQ(ERROR_OF(build("nonsense").prepare()),
            "could not load kernel 'matmul': the driver refused its PTX: mock error (CUDA error "
            "200): mock log");
  EXPECT_THAT(ERROR_OF(build(".entry tiles").prepare()), HasSubstr("function 'partial'"));
}

TEST_F(LaunchTest, OnlyAdaIsOfferedItsCubin) {
  manifest.target = "sm_89";
  for (int capability : {89, 90, 100, 120}) {
    state().capabilities[0] = capability;
    build(kPtx, "\177ELF").prepare();
  }
  EXPECT_THAT(state().loadedImages, ElementsAre("\177ELF", kPtx, kPtx, kPtx));
  EXPECT_EQ(ERROR_OF(build("", "\177ELF").prepare()),
            "kernel 'matmul' has only a cubin for sm_89, and GPU 0 needs its PTX");
}

TEST_F(LaunchTest, RefusesTensorsInTheWrongMemory) {
  place(B, 1);
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors)),
            "argument 'b' is on GPU 1; expected GPU 0, which holds argument 'a'");
  tensors[A].data = cuda::pointerTo(0x1000);
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors)), "argument 'a' is not in GPU memory");
}

TEST_F(LaunchTest, RefusesAGpuWithoutFp8) {
  state().capabilities[0] = 80;
  EXPECT_EQ(octile_kernel_launch(kernel.get(), tensors.data(), 4, nullptr), OCTILE_NO_DEVICE);
  EXPECT_STREQ(octile_last_error(), "GPU 0 (Mock GPU) is sm_80, and Octile's kernels need FP8 "
                                    "tensor cores: Ada (sm_89), Hopper (sm_90) or later");
  EXPECT_EQ(ERROR_OF(queryDevice(2)), "there is no GPU 2: the driver finds 2");
  EXPECT_EQ(queryDevice(1).sm_count, 132);
  EXPECT_EQ(queryDevice(1).bandwidth, 3352);
}

TEST_F(LaunchTest, RefusesAHopperKernelOnAnyOtherGpu) {
  EXPECT_STREQ(queryDevice(0).target, "sm_90a");
  for (int capability : {89, 100, 120}) {
    state().capabilities[0] = capability;
    EXPECT_STREQ(queryDevice(0).target, "sm_89");
    EXPECT_EQ(octile_kernel_launch(kernel.get(), tensors.data(), 4, nullptr), OCTILE_NO_DEVICE);
    EXPECT_TRUE(
        std::string_view(octile_last_error())
            .ends_with("is for sm_90a, which GPU 0 (Mock GPU) cannot run; compile it for sm_89"));
  }
}

TEST_F(LaunchTest, DescribesAGpuToACallerThatKnowsNoTarget) {
  octile_device_info info{};
  info.struct_size = offsetof(octile_device_info, target);
  ASSERT_EQ(octile_device_query(0, &info), OCTILE_OK);
  EXPECT_EQ(info.struct_size, offsetof(octile_device_info, target));
  EXPECT_EQ(info.sm_count, 132);
  EXPECT_STREQ(info.target, "");
}

TEST_F(LaunchTest, DescribesMissingTensors) {
  tensors = matmulTensors(7, 100, 256);
  tensors[Scales] = tensors[D] = kUndescribed;
  kernel.describe(tensors);
  EXPECT_EQ(tensors[D].format, OCTILE_BF16);
  EXPECT_EQ(printShape(shapeOf(tensors[D])), "[7, 100]");
  EXPECT_EQ(octile_tensor_bytes(&tensors[D]), 7 * 208);
  EXPECT_EQ(tensors[Scales].strides[1], 32);
}

TEST_F(LaunchTest, TakesOptionsOfALaterReleaseOnlyIfTheyAskForNothingNew) {
  struct {
    octile_launch_options known = OCTILE_LAUNCH_OPTIONS_INIT;
    int64_t added = 0;
  } later;
  later.known.struct_size = sizeof(later);
  auto launch = [&] { return octile_kernel_launch(kernel.get(), tensors.data(), 4, &later.known); };
  EXPECT_EQ(launch(), OCTILE_OK);
  later.added = 1;
  EXPECT_EQ(launch(), OCTILE_INVALID_ARGUMENT);
  later.known.struct_size = 0;
  EXPECT_EQ(launch(), OCTILE_INVALID_ARGUMENT);
  EXPECT_EQ(octile_kernel_launch(nullptr, tensors.data(), 4, nullptr), OCTILE_INVALID_ARGUMENT);
  EXPECT_STREQ(octile_last_error(), "'kernel' is NULL");
}

struct CallTest : LaunchTest {
  CallTest() { options.device = 0; }

  void bind() {
    kernel = build();
    octile_call *made = nullptr;
    check(octile_call_create(kernel.get(), tensors.data(), tensors.size(), &options, &made));
    call.reset(made);
  }

  void launch() {
    std::vector<void *> addresses;
    for (const octile_tensor &tensor : tensors)
      addresses.push_back(tensor.data);
    int before = allocations;
    check(octile_call_launch(call.get(), addresses.data(), options.workspace,
                             options.workspace_bytes, options.stream));
    allocated = allocations - before;
  }

  /// All that the driver has been told since this was last asked.
  static auto launches() {
    std::vector<std::pair<std::string, std::vector<std::string>>> found;
    for (const mock::Launch &one : std::exchange(state().launches, {}))
      found.emplace_back(concat(one.function, " ", one.context, " ", cuda::addressOf(one.stream),
                                " ", one.grid, " ", one.cluster, " ", one.dependent),
                         one.parameters);
    return found;
  }

  /// Moves every tensor, and compares the call's launches with the kernel's own.
  void expectTheKernelsLaunches(size_t count) {
    for (size_t i = 0; i <= D; ++i)
      tensors[i].data = cuda::pointerTo(cuda::addressOf(tensors[i].data) + 48 * (i + 1));
    options.stream = &tensors;
    kernel.launch(tensors, options);
    auto expected = launches();
    EXPECT_EQ(expected.size(), count);
    launch();
    EXPECT_EQ(launches(), expected);
  }

  DeviceScope scope{0};
  std::unique_ptr<octile_call, void (*)(octile_call *)> call{nullptr, octile_call_destroy};
  int allocated = 0;
};

TEST_F(CallTest, LaunchesOnOtherMemoryWithNoAllocation) {
  options.device = -1;
  options.max_sms = 40;
  options.flags = OCTILE_NO_DEPENDENT_LAUNCH;
  bind();
  EXPECT_TRUE(state().launches.empty());
  expectTheKernelsLaunches(1);
  state().recordLaunches = false;
  launch();
  EXPECT_EQ(allocated, 0);
}

TEST_F(CallTest, MovesTheWorkspace) {
  tensors = matmulTensors(3, 64, 128);
  manifest.variants[0].workspace[1].alignment = 16;
  manifest.variants[0].launches[1].parameters[1] = TensorMapParameter{5, {1, 0}, {16, 16}, 64};
  bind();
  options.workspace_bytes = 1024;
  EXPECT_EQ(ERROR_OF(launch()), "the workspace has 0 bytes; expected 1024");
  options.workspace = cuda::pointerTo(0x1008);
  EXPECT_EQ(ERROR_OF(launch()), "the workspace is not aligned to 16 bytes");
  options.workspace = cuda::pointerTo(0x2000);
  expectTheKernelsLaunches(2);
  options.workspace_bytes = 1023;
  EXPECT_EQ(ERROR_OF(launch()), "the workspace has 1023 bytes; expected 1024");
}

TEST_F(CallTest, KeepsAStridedMapsOffsetAndReadsAScalarAnew) {
  manifest.tensors.insert(manifest.tensors.end(), {"alpha", Format::F32, Access::Input, {}});
  manifest.tensors.back().byValue = true;
  manifest.variants.erase(manifest.variants.begin());
  std::vector<Parameter> &parameters = manifest.variants[0].launches[0].parameters;
  std::get<TensorMapParameter>(parameters[0]).strided = Strided{0, 2, 1};
  parameters[4] = ScalarParameter{4};
  float first = 1, second = -2;
  tensors.push_back({&first, OCTILE_F32, 0, {}, {}});
  bind();
  tensors.back().data = &second;
  expectTheKernelsLaunches(1);
}

TEST_F(CallTest, LeavesOutWhatHasNoWork) {
  std::vector<Launch> &own = manifest.variants.back().launches;
  own.resize(4, Launch(own.front()));
  own[1].work = constant(0);
  bind();
  expectTheKernelsLaunches(3);
  tensors = matmulTensors(300, 128, 0);
  bind();
  expectTheKernelsLaunches(3);
}

TEST_F(CallTest, FollowsTheContext) {
  bind();
  Current own(mock::createContext(0));
  expectTheKernelsLaunches(1);
  Current elsewhere(mock::createContext(1));
  expectTheKernelsLaunches(1);
}

TEST_F(CallTest, ChecksEachAddress) {
  bind();
  cuda::Address a = cuda::addressOf(tensors[A].data), lastOfA = a + 8191 * 1008 + 992;
  for (cuda::Address d : {a, lastOfA, a - 8192 * 8192 + 16}) {
    tensors[D].data = cuda::pointerTo(d);
    EXPECT_THAT(ERROR_OF(launch()), HasSubstr("output 'd' overlaps 'a'"));
  }
  tensors[D].data = cuda::pointerTo(lastOfA + 24);
  EXPECT_THAT(ERROR_OF(launch()), HasSubstr("expected an address aligned to 16 bytes"));
  tensors[D].data = nullptr;
  EXPECT_EQ(ERROR_OF(launch()), "argument 'd' has a null address");
  EXPECT_TRUE(state().launches.empty());
  tensors[D].shape[0] = 1;
  EXPECT_THAT(ERROR_OF(bind()), HasSubstr("argument 'd' has shape"));
}

} // namespace
} // namespace octile::runtime::fixtures
