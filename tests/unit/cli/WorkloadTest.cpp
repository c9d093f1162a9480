// Tests the padding and the guards round a run's tensors.

#include "tests/unit/cli/Fixtures.h"

namespace octile::cli {
namespace {

std::string afterWriting(size_t tensor, int offset) {
  Workload before = poisoned(transposedSignature(), {2, 3}), after = before;
  dataOf(after, tensor)[offset] = 0;
  return ERROR_OF(after.requireOnlyOutputsChanged(before));
}

TEST(WorkloadTest, PadsRowsToTheirPitch) {
  Workload workload(transposedSignature(), std::array<int64_t, 2>{17, 3});
  EXPECT_EQ(workload.views()[0].strides[0], 1);
  EXPECT_EQ(workload.views()[0].strides[1], 32);
  EXPECT_EQ(workload.payloadBytes(), 2 * 17 * 3);
}

TEST(WorkloadTest, AllowsWritesToOutputElementsAlone) {
  for (int offset : {0, 1, 16, 33})
    EXPECT_EQ(afterWriting(1, offset), "no error");
  for (int offset : {-1, 2, 34, 1000})
    EXPECT_EQ(afterWriting(1, offset), "the kernel wrote outside its outputs, at byte " +
                                           std::to_string(offset) + " from the start of 'd'");
  EXPECT_THAT(afterWriting(0, 0), HasSubstr("at byte 0 from the start of 'a'"));
}

TEST(WorkloadTest, RefusesMoreThanMemoryHolds) {
  EXPECT_THAT(ERROR_OF(poisoned(transposedSignature(), {1 << 24, 1 << 24})),
              HasSubstr("use smaller sizes"));
}

} // namespace
} // namespace octile::cli
