// Tests the search for overlapping arguments against a count of their bytes.

#include "runtime/Overlap.h"

#include "tests/unit/runtime/Fixtures.h"

#include <random>
#include <set>

namespace octile::runtime::fixtures {
namespace {

std::multiset<int64_t> bytesOf(const octile_tensor &view) {
  std::multiset<int64_t> bytes;
  for (int64_t i = 0; i < view.shape[0]; ++i)
    for (int64_t j = 0; j < view.shape[1]; ++j)
      for (int64_t k = 0; k < view.shape[2]; ++k)
        bytes.insert(reinterpret_cast<intptr_t>(view.data) + i * view.strides[0] +
                     j * view.strides[1] + k);
  return bytes;
}

struct OverlapTest : ::testing::Test {
  OverlapTest() {
    manifest.tensors = {{"x", Format::E4M3, Access::Input, {}, 2},
                        {"y", Format::E4M3, Access::Output, {}, 2}};
    manifest.tensors[1].inPlace.emplace();
  }

  /// A view of three axes, whose rows are as far apart as the runtime's earlier checks demand.
  octile_tensor draw() {
    auto upTo = [&](int64_t most) { return std::uniform_int_distribution<int64_t>(1, most)(dice); };
    octile_tensor view = {reinterpret_cast<void *>(upTo(40)), OCTILE_E4M3, 3, {}, {}};
    std::generate_n(view.shape, 3, [&] { return upTo(4); });
    std::generate_n(view.strides, 2, [&] { return view.shape[2] - 1 + upTo(24); });
    view.strides[2] = 1;
    return view;
  }

  std::string refusal(const octile_tensor &x, const octile_tensor &y) {
    try {
      checkOverlaps(manifest, std::array{x, y});
      return "";
    } catch (const Error &error) {
      return error.what();
    }
  }

  Manifest manifest;
  std::mt19937 dice{0}; // NOLINT(bugprone-random-generator-seed): a failure must repeat
};

TEST_F(OverlapTest, RefusesJustTheViewsThatShareAByte) {
  for (int trial = 0; trial < 20'000; ++trial) {
    octile_tensor x = draw();
    octile_tensor y = draw();
    std::multiset<int64_t> read = bytesOf(x);
    std::multiset<int64_t> written = bytesOf(y);
    bool isShared = std::ranges::any_of(
        written, [&](int64_t byte) { return read.contains(byte) || written.count(byte) > 1; });
    ASSERT_EQ(!refusal(x, y).empty(), isShared) << "in trial " << trial;
  }
}

TEST_F(OverlapTest, AllowsTheSameViewOnlyOfAnInputThatTheManifestNames) {
  octile_tensor x = {reinterpret_cast<void *>(64), OCTILE_E4M3, 3, {2, 2, 4}, {8, 4, 1}};
  EXPECT_THAT(refusal(x, x), HasSubstr("output 'y' overlaps 'x'"));
  manifest.tensors[1].inPlace = {"x"};
  EXPECT_EQ(refusal(x, x), "");
  octile_tensor transposed = x;
  std::swap(transposed.strides[0], transposed.strides[1]);
  EXPECT_THAT(refusal(x, transposed), HasSubstr("expected the very same elements"));
}

} // namespace
} // namespace octile::runtime::fixtures
