// Tests the checking of arguments and the planning of launches.

#include "tests/unit/runtime/Fixtures.h"

namespace octile::runtime::fixtures {
namespace {

struct PlanTest : ::testing::Test {
  std::string refusal() const { return ERROR_OF(Plan(manifest, tensors)); }

  Manifest manifest = matmulManifest();
  std::vector<octile_tensor> tensors = matmulTensors(300, 200, 1000);
};

TEST_F(PlanTest, InfersSizesAndEvaluatesParameters) {
  Plan plan(manifest, tensors);
  EXPECT_THAT(std::vector(plan.sizes().values().begin(), plan.sizes().values().end()),
              ElementsAre(300, 200, 1000));
  const Launch &launch = plan.variant().launches.at(0);
  auto map = std::get<TensorMap>(plan.evaluate(launch.parameters[0]));
  EXPECT_EQ(map.address, 1ULL << 40);
  EXPECT_THAT(map.extents, ElementsAre(1000, 300, 0, 0, 0));
  EXPECT_THAT(map.strides, ElementsAre(1, 1008, 0, 0, 0));
  EXPECT_THAT(map.box, ElementsAre(128, 64, 0, 0, 0));
  EXPECT_EQ(std::get<int64_t>(plan.evaluate(launch.parameters[2])), 2LL << 40);
  EXPECT_EQ(std::get<int64_t>(plan.evaluate(launch.parameters[3])), 1200);
  EXPECT_EQ(std::get<int32_t>(plan.evaluate(launch.parameters[4])), 8);
}

TEST_F(PlanTest, TrimsABoxToAShorterTensor) {
  auto boxOf = [&](int trim, int64_t m, int64_t k) {
    auto parameter =
        std::get<TensorMapParameter>(manifest.variants.back().launches[0].parameters[0]);
    parameter.trim = trim;
    return std::get<TensorMap>(Plan(manifest, matmulTensors(m, 8, k)).evaluate(parameter)).box;
  };
  EXPECT_THAT(boxOf(1, 300, 20), ElementsAre(128, 64, 0, 0, 0));
  EXPECT_THAT(boxOf(1, 3, 20), ElementsAre(128, 3, 0, 0, 0));
  EXPECT_THAT(boxOf(1, 0, 20), ElementsAre(128, 1, 0, 0, 0));
  EXPECT_THAT(boxOf(0, 3, 20), ElementsAre(32, 64, 0, 0, 0));
}

TEST_F(PlanTest, MapsEveryOtherRow) {
  auto mapOf = [&](int first, int64_t m) {
    auto parameter =
        std::get<TensorMapParameter>(manifest.variants.back().launches[0].parameters[0]);
    parameter.strided = {.axis = 0, .step = 2, .first = first};
    return std::get<TensorMap>(Plan(manifest, matmulTensors(m, 8, 32)).evaluate(parameter));
  };
  EXPECT_THAT(mapOf(0, 301).extents, ElementsAre(32, 151, 0, 0, 0));
  EXPECT_THAT(mapOf(1, 301).extents, ElementsAre(32, 150, 0, 0, 0));
  EXPECT_THAT(mapOf(1, 301).strides, ElementsAre(1, 64, 0, 0, 0));
  EXPECT_EQ(mapOf(1, 301).address, (1ULL << 40) + 32);
  // The map must stay inside a tensor that has no such row.
  EXPECT_EQ(mapOf(1, 1).address, 1ULL << 40);
}

TEST_F(PlanTest, TakesTheFirstVariantThatApplies) {
  EXPECT_EQ(Plan(manifest, matmulTensors(16, 8, 16)).variant().schedule, "few rows");
  EXPECT_EQ(Plan(manifest, matmulTensors(17, 8, 16)).variant().schedule, "many rows");
  manifest.variants.pop_back();
  EXPECT_EQ(refusal(), "no schedule of kernel 'matmul' applies to M=300, N=200, K=1000");
}

TEST_F(PlanTest, RefusesADivisorOfZeroUnlessThereIsNoOutput) {
  manifest.divisors = {size(K)};
  tensors = matmulTensors(300, 200, 0);
  EXPECT_EQ(refusal(), "kernel 'matmul' divides by K, which is 0");
  EXPECT_NO_THROW(Plan(manifest, matmulTensors(0, 200, 0)));
}

TEST_F(PlanTest, BoundsTheGridByWorkAndWaves) {
  Plan plan(manifest, tensors);
  Launch launch = plan.variant().launches[0];
  EXPECT_EQ(plan.clusters(launch, 66), 6);
  EXPECT_EQ(plan.clusters(launch, 2), 2);
  launch.waves = 2;
  EXPECT_EQ(plan.clusters(launch, 2), 4);
  EXPECT_EQ(plan.clusters(launch, 2, /*capped=*/true), 2);
  EXPECT_EQ(Plan(manifest, matmulTensors(0, 200, 1000)).clusters(launch, 66), 0);
}

TEST_F(PlanTest, LaysOutTheWorkspace) {
  Plan plan(manifest, matmulTensors(3, 50, 128));
  ASSERT_EQ(plan.workspaceBytes(), 256 + 768);
  alignas(16) std::array<char, 1040> buffer{};
  EXPECT_EQ(ERROR_OF(plan.bindWorkspace(buffer.data(), 1023)),
            "the workspace has 1023 bytes; expected 1024");
  EXPECT_EQ(ERROR_OF(plan.bindWorkspace(&buffer[4], 1024)),
            "the workspace is not aligned to 16 bytes");
  plan.bindWorkspace(buffer.data(), 1024);
  EXPECT_EQ(plan.tensors()[5].data, &buffer[256]);
  EXPECT_EQ(plan.tensors()[5].strides[0], 208);
}

TEST_F(PlanTest, IgnoresStridesThatNoElementDependsOn) {
  tensors = matmulTensors(1, 200, 100);
  tensors[A].strides[0] = -7;
  tensors[Scales].strides[0] = 999;
  Plan plan(manifest, tensors);
  EXPECT_EQ(plan.tensors()[A].strides[0], 112);
  EXPECT_EQ(plan.tensors()[Scales].strides[0], 4);

  tensors = matmulTensors(300, 200, 0);
  tensors[A].data = nullptr;
  tensors[A].strides[0] = 1;
  EXPECT_EQ(refusal(), "no error");
}

TEST_F(PlanTest, HonoursStridedAndBroadcastRows) {
  tensors[A].strides[0] = 4096;
  tensors[Scales].strides[1] = 0;
  Plan plan(manifest, tensors);
  EXPECT_EQ(plan.tensors()[A].strides[0], 4096);
  EXPECT_EQ(plan.tensors()[Scales].strides[1], 0);
}

TEST_F(PlanTest, TakesMoreThanTwoBillionElements) {
  tensors = matmulTensors(1 << 20, 8192, 8192);
  EXPECT_EQ(storageBytes(tensors[D]), 1LL << 34);
  Plan plan(manifest, tensors);
  EXPECT_EQ(plan.clusters(plan.variant().launches[0], 66), 66);
  EXPECT_EQ(ERROR_OF(plan.evaluate(ValueParameter{binary(Expr::Kind::Mul, size(M), size(N))})),
            "the sizes are too large: M * N is 8589934592, which does not fit 32 bits");
}

TEST_F(PlanTest, NamesTheSourceOfAMismatchedSize) {
  tensors[B].shape[1] = 512;
  EXPECT_EQ(
      refusal(),
      "argument 'b' has shape [200, 512]; expected [N, K] = [200, 1000], as K is 1000 in 'a'");
  manifest.sizes[K].fixed = 512;
  EXPECT_THAT(refusal(), HasSubstr("= [300, 512], as K is 512 in this compiled kernel"));
}

TEST_F(PlanTest, RefusesEachKindOfWrongArgument) {
  auto with = [&](TensorIndex index, auto change) {
    std::vector<octile_tensor> changed = tensors;
    change(changed[index]);
    return ERROR_OF(Plan(manifest, changed));
  };
  EXPECT_EQ(with(A, [](auto &t) { t.format = OCTILE_BF16; }),
            "argument 'a' has format bf16; expected e4m3");
  EXPECT_EQ(with(A, [](auto &t) { t.format = 77; }), "argument 'a' has format 77; expected e4m3");
  EXPECT_EQ(with(A, [](auto &t) { t.rank = 300; }), "argument 'a' has rank 300; expected 2");
  EXPECT_EQ(with(D, [](auto &t) { t.rank = -1; }), "argument 'd' is missing: its rank is -1");
  EXPECT_THAT(with(A, [](auto &t) { t.shape[0] = -3; }), HasSubstr("expected extents from 0"));
  EXPECT_THAT(with(Scales, [](auto &t) { t.shape[1] = 7; }),
              HasSubstr("expected [M, K/128] = [300, 8]"));
  EXPECT_EQ(with(B, [](auto &t) { t.data = nullptr; }), "argument 'b' has a null address");
  EXPECT_THAT(with(B, [](auto &t) { t.data = reinterpret_cast<void *>(0x1004); }),
              HasSubstr("'b' starts 4 bytes past a multiple of 16"));
  EXPECT_EQ(with(A, [](auto &t) { t.strides[0] = 1000; }),
            "argument 'a' has a stride of 1000 bytes along axis 0; expected a multiple of 16, so "
            "pad it to 1008");
  EXPECT_THAT(with(A, [](auto &t) { t.strides[0] = -1008; }), HasSubstr("expected 0 to 2^40"));
  EXPECT_THAT(with(Scales, [](auto &t) { t.strides[0] = 32; }),
              HasSubstr("expected 4, as the kernel needs that axis contiguous"));
  EXPECT_THAT(with(D, [](auto &t) { t.strides[0] = 0; }), HasSubstr("rows would overlap"));
  tensors.pop_back();
  EXPECT_EQ(refusal(), "kernel 'matmul' got 3 tensors; expected 4: a, sa, b, d");
}

TEST(SizesTest, SolvesSumsAndProductsButNotQuotients) {
  Manifest manifest;
  manifest.sizes = {{"M", {}}, {"N", {}}, {"K", {}}};
  manifest.tensors = {{"x",
                       Format::F32,
                       Access::Input,
                       {binary(Expr::Kind::Add, size(M), constant(1)),
                        binary(Expr::Kind::Mul, constant(2), size(N)), blocks(K)}}};
  octile_tensor x{nullptr, OCTILE_F32, 3, {9, 10, 2}, {}};
  EXPECT_EQ(ERROR_OF(Sizes(manifest, {&x, 1})), "no argument's shape tells size K; give its value");
  std::array<int64_t, 3> given = {kUnknown, kUnknown, 130};
  Sizes sizes(manifest, {&x, 1}, given.data());
  EXPECT_EQ(sizes.values()[M], 8);
  EXPECT_EQ(sizes.values()[N], 5);
  x.shape[1] = 11;
  EXPECT_THAT(ERROR_OF(Sizes(manifest, {&x, 1}, given.data())), HasSubstr("2 * N"));
}

TEST(SizesTest, DividesTowardsEachInfinityAndRefusesOverflow) {
  Manifest manifest;
  Sizes sizes(manifest, {});
  auto value = [&](Expr::Kind kind, int64_t lhs, int64_t rhs) {
    return sizes.evaluate(binary(kind, constant(lhs), constant(rhs)));
  };
  EXPECT_EQ(value(Expr::Kind::FloorDiv, -7, 2), -4);
  EXPECT_EQ(value(Expr::Kind::CeilDiv, -7, 2), -3);
  EXPECT_EQ(value(Expr::Kind::CeilDiv, 7, 2), 4);
  EXPECT_EQ(value(Expr::Kind::CeilDiv, 7, 0), 0);
  EXPECT_THAT(ERROR_OF(value(Expr::Kind::FloorDiv, INT64_MIN, -1)), HasSubstr("overflows"));
  EXPECT_THAT(ERROR_OF(value(Expr::Kind::Mul, 1LL << 40, 1LL << 40)), HasSubstr("overflows"));
}

TEST(LayoutTest, PacksTwelveBitRows) {
  octile_tensor view = layOut(Format::E5M6, std::array<int64_t, 2>{3, 9}, 1, 1);
  EXPECT_EQ(view.strides[0], 24);
  EXPECT_EQ(storageBytes(view), 72);
}

} // namespace
} // namespace octile::runtime::fixtures
