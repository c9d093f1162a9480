// The ops of the sm89 dialect, and bank conflicts. Expectations follow the PTX manual's figures.

#include "tests/unit/sim/Snippet.h"

#include <gmock/gmock.h>

namespace octile::test {
namespace {

using testing::HasSubstr;

class Sm89 : public testing::Test, public Snippet {
protected:
  /// IR in which lane `l` writes 16 bytes at `%row`, which is `l * pitch` bytes into the buffer.
  static std::string writeRows(int pitch) {
    return "%offset = arith.muli %thread, %c" + std::to_string(pitch) + R"( : i32
      %row = arith.addi %buffer, %offset : i32
      %w0 = arith.muli %thread, %c4 : i32
      %w1 = arith.addi %w0, %c1 : i32
      %w2 = arith.addi %w0, %c2 : i32
      %w3 = arith.addi %w0, %c3 : i32
      thread.store_shared %row bytes 16, %w0, %w1, %w2, %w3 : i32, i32, i32, i32
    )";
  }

  static constexpr const char *kLoad = "%m:4 = sm89.load_matrix %row : i32, i32, i32, i32\n";
};

TEST_F(Sm89, LoadMatrixGivesEachLaneAWordOfEachMatrix) {
  Matrix &out = add({.name = "out", .access = "output", .columns = 128});
  ASSERT_EQ(run(writeRows(16) + kLoad + R"(
    %wide = arith.extui %offset : i32 to i64
    %to = arith.addi %out, %wide : i64
    thread.store_global %to bytes 16, %m#0, %m#1, %m#2, %m#3 : i32, i32, i32, i32)"),
            "");
  for (int lane = 0; lane < 32; ++lane)
    for (int matrix = 0; matrix < 4; ++matrix)
      EXPECT_EQ(out.at(0, 4 * lane + matrix), 4 * (8 * matrix + lane / 4) + lane % 4);
  EXPECT_EQ(bankConflicts, 0);
}

TEST_F(Sm89, RowsWithoutASwizzleConflict) {
  ASSERT_EQ(run(writeRows(128) + kLoad), "");
  // In the store and in the load, each of four matrices takes eight cycles rather than one.
  EXPECT_EQ(bankConflicts, 2 * 4 * 7);
}

TEST_F(Sm89, LoadMatrixRacesWithACopyThatNothingWaitsFor) {
  add({.name = "x"});
  std::string copy = R"(
    %offset = arith.muli %thread, %c16 : i32
    %row = arith.addi %buffer, %offset : i32
    thread.copy %x to %row bytes 16 present %c16
  )";
  EXPECT_THAT(run(copy + kLoad + "thread.copy_wait"), HasSubstr("sm89.load_matrix: race"));
  EXPECT_EQ(run(copy + "thread.copy_wait\n" + kLoad), "");
}

TEST_F(Sm89, MmaFollowsTheFragmentsOfM16n8k32) {
  auto lhs = [](int row, int k) { return static_cast<float>((3 * row + 5 * k) % 13 - 6); };
  auto rhs = [](int column, int k) { return static_cast<float>((2 * column + k * k) % 7 - 3); };
  // Lane `l` has bytes 16 * l on of each, which are its registers in order.
  add({.name = "a", .format = Format::E4M3, .columns = 512}).fill([&](int, int byte) {
    int lane = byte / 16, i = byte % 16;
    return lhs(lane / 4 + (i / 4 % 2 == 1 ? 8 : 0), lane % 4 * 4 + i % 4 + (i >= 8 ? 16 : 0));
  });
  add({.name = "b", .format = Format::E5M2, .columns = 512}).fill([&](int, int byte) {
    int lane = byte / 16, i = byte % 16;
    return rhs(lane / 4, lane % 4 * 4 + i % 4 + (i >= 4 ? 16 : 0));
  });
  Matrix &d = add({.name = "d", .access = "output", .format = Format::F32, .columns = 128});
  ASSERT_EQ(run(R"(
    %offset = arith.muli %thread, %c16 : i32
    %wide = arith.extui %offset : i32 to i64
    %fromA = arith.addi %a, %wide : i64
    %fromB = arith.addi %b, %wide : i64
    %to = arith.addi %d, %wide : i64
    %x:4 = thread.load_global %fromA bytes 16 : i32, i32, i32, i32
    %y:2 = thread.load_global %fromB bytes 8 : i32, i32
    %one = arith.constant 1.0 : f32
    %s:4 = sm89.mma e4m3 (%x#0, %x#1, %x#2, %x#3), e5m2 (%y#0, %y#1)
        into (%one, %one, %one, %one) : f32, f32, f32, f32
    thread.store_global %to bytes 16, %s#0, %s#1, %s#2, %s#3 : f32, f32, f32, f32)"),
            "");
  for (int place = 0; place < 128; ++place) {
    int lane = place / 4, i = place % 4;
    float sum = 1;
    for (int k = 0; k < 32; ++k)
      sum += lhs(lane / 4 + i / 2 * 8, k) * rhs(lane % 4 * 2 + i % 2, k);
    EXPECT_EQ(d.at(0, place), sum) << place;
  }
}

} // namespace
} // namespace octile::test
