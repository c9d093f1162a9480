// Tests the C API on a kernel that release 0.1 compiled from examples/dense.oct. Later releases
// must still take it, so a new format adds files beside these and never replaces them.

#include "octile/runtime.hpp"
#include "tests/unit/runtime/MockDriver.h"
#include "tests/unit/runtime/Support.h"

#include <cstring>

#include <sys/wait.h>
#include <unistd.h>

namespace octile {
namespace {

using mock::state;

enum Argument { A, ScalesOfA, B, ScalesOfB, D };

struct StoredKernelTest : ::testing::Test {
  StoredKernelTest() {
    state().capabilities = {90, 90};
    state().refuseCubins = false;
    state().recordLaunches = true;
    state().parameterBytes = {128, 128, 128};
    state().launches.clear();
    state().loadedImages.clear();
    options.device = 0;
  }

  /// Tensors at made-up addresses, which nothing reads.
  std::array<octile_tensor, 5> tensorsFor(int64_t m, int64_t n, int64_t k) const {
    std::array<octile_tensor, 5> tensors;
    tensors.fill(kUndescribed);
    std::array sizes = {m, k, n};
    LaunchOptions sized;
    sized.sizes = sizes.data();
    kernel.describe(tensors, sized);
    for (size_t i = 0; i < tensors.size(); ++i)
      tensors[i].data = mock::cuda::pointerTo((i + 1) << 40);
    return tensors;
  }

  /// The tensor map of `a` in the latest launch.
  static mock::Map mapOfA() {
    mock::Map map;
    std::memcpy(&map, state().launches.back().parameters.at(2).data(), sizeof(map));
    return map;
  }

  Kernel kernel = Kernel::load(OCTILE_SOURCE_DIR "/tests/unit/runtime/stored/dense.json");
  LaunchOptions options;
};

TEST_F(StoredKernelTest, LoadsFromItsCubinOrItsPtx) {
  kernel.prepare(0);
  state().refuseCubins = true;
  kernel.prepare(1);
  EXPECT_THAT(state().loadedImages, ElementsAre(HasSubstr("ELF"), HasSubstr("wgmma.mma_async")));
}

TEST_F(StoredKernelTest, TakesAnyNumberOfRows) {
  kernel.launch(tensorsFor(0, 100, 208), options);
  EXPECT_TRUE(state().launches.empty());
  for (int64_t rows : {1, 7, 1088, 5743}) {
    kernel.launch(tensorsFor(rows, 100, 208), options);
    EXPECT_THAT(mapOfA().extents, ElementsAre(208, rows, 0, 0, 0));
  }
}

TEST_F(StoredKernelTest, LaunchesAnEmptySumWithNullOperands) {
  auto tensors = tensorsFor(300, 100, 0);
  for (Argument input : {A, ScalesOfA, B, ScalesOfB})
    tensors[input].data = nullptr;
  kernel.launch(tensors, options);
  EXPECT_EQ(state().launches.size(), 1);
}

TEST_F(StoredKernelTest, SaysWhyItRefusesAnUnpaddedRow) {
  auto tensors = tensorsFor(7, 16, 200);
  tensors[A].strides[0] = 200;
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors, options)),
            "argument 'a' has a stride of 200 bytes along axis 0; expected a multiple of 16, so "
            "pad it to 208");
}

TEST_F(StoredKernelTest, HonoursAViewsStridesOrRefusesThem) {
  auto tensors = tensorsFor(7, 16, 256);
  tensors[A].strides[0] = 4096;
  kernel.launch(tensors, options);
  EXPECT_EQ(mapOfA().strides[0], 4096);

  tensors[ScalesOfA].strides[0] = 8;
  tensors[ScalesOfA].strides[1] = 4;
  EXPECT_THAT(ERROR_OF(kernel.launch(tensors, options)), HasSubstr("needs that axis contiguous"));
}

TEST_F(StoredKernelTest, KeepsTheGridSmallForHugeTensors) {
  kernel.launch(tensorsFor(1 << 20, 4096, 7168), options);
  EXPECT_EQ(mapOfA().extents[1], 1 << 20);
  EXPECT_LE(state().launches.back().grid, 132 * 32);
}

TEST_F(StoredKernelTest, NamesTheArgumentOfAWrongCall) {
  auto tensors = tensorsFor(7, 16, 256);
  tensors[B].shape[1] = 128;
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors, options)),
            "argument 'b' has shape [16, 128]; expected [N, K] = [16, 256], as K is 256 in 'a'");
  tensors[A].format = OCTILE_E5M2;
  EXPECT_EQ(ERROR_OF(kernel.launch(tensors, options)),
            "argument 'a' has format e5m2; expected e4m3");
}

TEST_F(StoredKernelTest, LeavesTheGpuAloneUntilALaunchSoThatAForkWorks) {
  size_t contexts = state().contexts.size();
  auto tensors = tensorsFor(7, 16, 256);
  kernel.workspace(tensors);
  EXPECT_EQ(state().contexts.size(), contexts);
  EXPECT_TRUE(state().loadedImages.empty());

  pid_t child = fork();
  if (child == 0)
    _exit(octile_kernel_launch(kernel.get(), tensors.data(), tensors.size(), &options));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

// From scaled_rows.oct beside it, with what version 2 adds: a scalar by value, i64, a strided map.
TEST_F(StoredKernelTest, TakesAManifestOfVersion2) {
  Kernel second = Kernel::load(OCTILE_SOURCE_DIR "/tests/unit/runtime/stored/scaled_rows.json");
  std::array<octile_tensor, 5> tensors;
  tensors.fill(kUndescribed);
  std::array<int64_t, 3> sizes = {300, 256, 100};
  LaunchOptions sized;
  sized.sizes = sizes.data();
  second.describe(tensors, sized);
  for (size_t i = 0; i < tensors.size(); ++i)
    tensors[i].data = mock::cuda::pointerTo((i + 1) << 40);
  float scale = 0.5;
  tensors[3].data = &scale;
  EXPECT_EQ(tensors[2].format, OCTILE_I64);

  state().parameterBytes = {128, 128, 4};
  second.launch(tensors, options);
  const auto &parameters = state().launches.back().parameters;
  mock::Map rows;
  std::memcpy(&rows, parameters.at(0).data(), sizeof(rows));
  EXPECT_THAT(rows.extents, ElementsAre(256, 100, 0, 0, 0));
  EXPECT_EQ(rows.strides[0], 512);
  float passed = 0;
  std::memcpy(&passed, parameters.at(2).data(), sizeof(passed));
  EXPECT_EQ(passed, scale);
}

} // namespace
} // namespace octile
