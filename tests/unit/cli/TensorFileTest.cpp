// Tests reading inputs from safetensors files, and writing outputs to them.

#include "tools/octile/TensorFile.h"

#include "runtime/Files.h"
#include "tests/unit/cli/Fixtures.h"

#include <cstring>
#include <ctime>

namespace octile::cli {
namespace {

const StoredTensor kMatrix = {"F8_E4M3", {2, 3}, "abcdef"};

Workload load(const std::string &bytes,
              const runtime::Manifest &signature = transposedSignature()) {
  InputFile file("in", bytes);
  Workload workload = poisoned(signature, file.sizes(signature));
  file.load(workload);
  return workload;
}

TEST(TensorFileTest, TransposesOnTheWayInAndOut) {
  Workload workload = load(printSafetensors({{"a", kMatrix}}));
  EXPECT_THAT(workload.views()[0].shape, ElementsAre(2, 3, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(std::string(dataOf(workload, 0) + 16, 3), "be\xff");

  std::memcpy(dataOf(workload, 1), dataOf(workload, 0), 48);
  TemporaryFolder folder;
  saveOutputs(workload, folder / "out");
  EXPECT_EQ(runtime::readFile(folder / "out", 1000), printSafetensors({{"d", kMatrix}}));
}

TEST(TensorFileTest, StartsAnAccumulatorFromTheFileOrFromZero) {
  runtime::Manifest signature = transposedSignature(runtime::Access::Accumulate);
  EXPECT_EQ(*dataOf(load(printSafetensors({{"a", kMatrix}}), signature), 1), 0);
  EXPECT_EQ(*dataOf(load(printSafetensors({{"a", kMatrix}, {"d", kMatrix}}), signature), 1), 'a');
}

TEST(TensorFileTest, NamesTheTensorAtFault) {
  auto with = [](const StoredTensors &tensors) {
    return ERROR_OF(load(printSafetensors(tensors)));
  };
  EXPECT_EQ(with({{"b", kMatrix}}), "in: there is no tensor 'a'; the file has b");
  EXPECT_EQ(with({{"a", {"F32", {2, 3}, ""}}}), "in: tensor 'a' is F32; expected F8_E4M3");
  EXPECT_EQ(with({{"a", {"F8_E4M3", {6}, ""}}}), "in: tensor 'a' has shape [6]; expected rank 2");
  EXPECT_EQ(with({{"a", {"F8_E4M3", {2, 3}, "a"}}}),
            "in: tensor 'a' has 1 bytes; its shape needs 6");
  EXPECT_THAT(with({{"a", kMatrix}, {"d", {"F8_E4M3", {3, 2}, "abcdef"}}}),
              HasSubstr("'d' has shape [3, 2]; expected [M, N] = [2, 3]"));
}

TEST(TensorFileTest, RefusesEveryTruncation) {
  std::string file = printSafetensors({{"a", kMatrix}});
  for (size_t length = 0; length < file.size(); ++length)
    EXPECT_THAT(ERROR_OF(load(file.substr(0, length))), ::testing::StartsWith("in: ")) << length;
}

TEST(TensorFileTest, ReadsAHeaderInLinearTime) {
  auto secondsFor = [](int count) {
    std::string header;
    for (int i = 0; i < count; ++i)
      header += (i == 0 ? "{\"" : ",\"") + std::to_string(i) +
                R"(":{"dtype":"U8","shape":[0],"data_offsets":[0,0]})";
    header += "}";
    uint64_t length = header.size();
    std::string file = std::string(reinterpret_cast<char *>(&length), sizeof(length)) + header;
    std::clock_t start = std::clock();
    EXPECT_EQ(parseSafetensors(file).size(), count);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  // Quadratic time would give 100.
  EXPECT_LT(secondsFor(20'000), 30 * secondsFor(2'000));
}

TEST(TensorFileTest, KeepsANameAsText) {
  std::string name = "a\",\"b\\\n矩阵", file = printSafetensors({{name, kMatrix}});
  EXPECT_EQ(parseSafetensors(file).at(name).bytes, kMatrix.bytes);
  EXPECT_THAT(ERROR_OF(printSafetensors({{"__metadata__", kMatrix}})), HasSubstr("cannot hold"));
}

} // namespace
} // namespace octile::cli
