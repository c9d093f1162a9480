// The data that each op moves. Expectations follow the PTX manual's figures, not the lowering.

#include "tests/unit/sim/Snippet.h"

#include <gmock/gmock.h>

namespace octile::test {
namespace {

using std::to_string;

class Models : public testing::Test, public Snippet {
protected:
  static void expectElements(const Matrix &matrix, const std::function<float(int, int)> &valueAt) {
    for (int row = 0; row < matrix.rows; ++row)
      for (int column = 0; column < matrix.columns; ++column)
        ASSERT_EQ(matrix.at(row, column), valueAt(row, column)) << row << ", " << column;
  }

  /// IR in which one warp of each CTA copies the buffer's first `bytes` to its part of `dump`.
  static std::string dump(int bytes) {
    return "%bytes = arith.constant " + to_string(bytes) + R"( : i32
      %part = arith.muli %cta, %bytes : i32
      scf.for %at = %ownByte to %bytes step %c128 : i32 {
        %from = arith.addi %buffer, %at : i32
        %word = thread.load_shared %from bytes 4 : i32
        %sum = arith.addi %part, %at : i32
        %wide = arith.extui %sum : i32 to i64
        %to = arith.addi %dump, %wide : i64
        thread.store_global %to bytes 4, %word : i32
      })";
  }

  /// IR that loads a box of `x` into the buffer, and waits for it.
  static std::string load(int bytes, int column, int row) {
    return "%column = arith.constant " + to_string(column) + " : i32\n%row = arith.constant " +
           to_string(row) + R"( : i32
      scf.if %first {
        sm90.arrive_expecting %barrier bytes %c)" +
           to_string(bytes) + R"(
        sm90.tma_load %x_map [%column, %row] to %buffer barrier %barrier
      }
      thread.barrier_wait %barrier parity %c0
    )";
  }

  static float numbered(int row, int column) { return static_cast<float>(100 * row + column + 1); }
};

TEST_F(Models, AtomicAdditionsOfAllClustersCount) {
  clusters = 3;
  Matrix &total = add({.name = "total", .access = "accumulate"});
  ASSERT_EQ(run("thread.add_global %total bytes 4, %thread : i32"), "");
  expectElements(total, [](int row, int column) { return column == 0 ? 3 * 31 * 16 : 0; });
}

TEST_F(Models, ACopyFillsWhatItDoesNotReadWithZeros) {
  add({.name = "x"}).fill(numbered);
  Matrix &out = add({.name = "dump", .access = "output", .columns = 128});
  // Lane l reads l % 5 words. With none, its address is far outside the tensor.
  ASSERT_EQ(run(R"(
    %words = arith.remui %thread, %c5 : i32
    %present = arith.muli %words, %c4 : i32
    %none = arith.cmpi eq, %words, %c0 : i32
    %far = arith.constant 0x7000000001 : i64
    %source = arith.select %none, %far, %x : i64
    %piece = arith.muli %thread, %c16 : i32
    %place = arith.addi %buffer, %piece : i32
    thread.copy %source to %place bytes 16 present %present
    thread.copy_wait
    thread.sync_warp
  )" + dump(512)),
            "");
  expectElements(out, [](int, int word) { return word % 4 < word / 4 % 5 ? word % 4 + 1 : 0; });
}

TEST_F(Models, RunsOfLanesShuffleAmongThemselves) {
  Matrix &out = add({.name = "out", .access = "output"});
  ASSERT_EQ(run(R"(
    %value = thread.shuffle index %thread, %c3 width 8 : i32
    thread.store_global %out_own bytes 4, %value : i32)"),
            "");
  expectElements(out, [](int, int lane) { return lane - lane % 8 + 3; });
}

class Swizzles : public Models, public testing::WithParamInterface<int> {};

INSTANTIATE_TEST_SUITE_P(Bytes, Swizzles, testing::Values(32, 64, 128));

TEST_P(Swizzles, ALoadPermutesTheChunksOfEachRow) {
  arrivals = 1;
  int words = GetParam() / 4;
  add({.name = "x",
       .rows = 16,
       .columns = words,
       .boxRows = 16,
       .boxColumns = words,
       .swizzle = GetParam()})
      .fill(numbered);
  Matrix &out = add({.name = "dump", .access = "output", .rows = 16, .columns = words});
  ASSERT_EQ(run(load(16 * GetParam(), 0, 0) + dump(16 * GetParam())), "");
  // The pattern changes with each line of 128 bytes, and repeats after 2, 4 or 8 of them.
  expectElements(out, [&](int row, int column) {
    int line = row * GetParam() / 128;
    return numbered(row, ((column / 4) ^ (line % (GetParam() / 16))) * 4 + column % 4);
  });
}

TEST_F(Models, ALoadFillsWhatIsOutsideWithZeros) {
  arrivals = 1;
  add({.name = "x", .rows = 3, .columns = 7, .boxRows = 8, .boxColumns = 16}).fill(numbered);
  Matrix &out = add({.name = "dump", .access = "output", .rows = 8, .columns = 16});
  ASSERT_EQ(run(load(512, -4, -2) + dump(512)), "");
  expectElements(out, [](int row, int column) {
    return row >= 2 && row < 5 && column >= 4 && column < 11 ? numbered(row - 2, column - 4) : 0;
  });
}

TEST_F(Models, AStoreClipsAndMayAdd) {
  arrivals = 1;
  Matrix boxed = {.name = "x",
                  .format = Format::F32,
                  .rows = 8,
                  .boxRows = 8,
                  .boxColumns = 32,
                  .swizzle = 128};
  add(boxed).fill(numbered);
  boxed.access = "accumulate";
  boxed.name = "copy";
  Matrix &copy = add(boxed);
  boxed.name = "sum";
  Matrix &sum = add(boxed);
  for (Matrix *matrix : {&copy, &sum})
    matrix->fill([](int, int) { return 0.5F; });
  ASSERT_EQ(run(load(1024, 0, 0) + R"(
    scf.if %first {
      sm90.tma_store %copy_map [%c20, %c5] from %buffer
      sm90.tma_store add %sum_map [%c20, %c5] from %buffer
      sm90.tma_commit
      sm90.tma_wait 0
    })"),
            "");
  auto isInBox = [](int row, int column) { return row >= 5 && column >= 20; };
  expectElements(copy, [&](int row, int column) {
    return isInBox(row, column) ? numbered(row - 5, column - 20) : 0.5F;
  });
  expectElements(sum, [&](int row, int column) {
    return 0.5F + (isInBox(row, column) ? numbered(row - 5, column - 20) : 0);
  });
}

TEST_F(Models, AMulticastLandsAtTheSameOffsetAndBarrierOfEachCta) {
  cluster = 2;
  arrivals = 1;
  add({.name = "x", .rows = 2, .boxRows = 1, .boxColumns = 32}).fill(numbered);
  Matrix &out = add({.name = "dump", .access = "output", .rows = 4});
  ASSERT_EQ(run(R"(
    %share = arith.muli %rank, %c128 : i32
    %place = arith.addi %buffer, %share : i32
    scf.if %first {
      sm90.arrive_expecting %barrier bytes %c256
      sm90.tma_load %x_map [%c0, %rank] to %place barrier %barrier multicast %c3
    }
    thread.barrier_wait %barrier parity %c0
  )" + dump(256)),
            "");
  expectElements(out, [](int row, int column) { return numbered(row % 2, column); });
}

TEST_F(Models, ARemoteStoreCountsOnThePeersBarrier) {
  cluster = 2;
  arrivals = 1;
  Matrix &out = add({.name = "dump", .access = "output", .format = Format::F32, .rows = 2});
  ASSERT_EQ(run(R"(
    %peer = arith.xori %rank, %c1 : i32
    %place = arith.addi %buffer, %ownByte : i32
    %base = arith.muli %rank, %c100 : i32
    %number = arith.addi %base, %thread : i32
    %value = arith.sitofp %number : i32 to f32
    sm90.store_remote rank %peer address %place barrier %barrier, %value
    scf.if %first { sm90.arrive_expecting %barrier bytes %c128 }
    thread.barrier_wait %barrier parity %c0
  )" + dump(128)),
            "");
  expectElements(out, [](int row, int column) { return numbered(1 - row, column) - 1; });
}

TEST_F(Models, StmatrixStoresRowsOrColumns) {
  // Each thread's words hold the numbers of their own halves: 64 * matrix + 2 * thread + half.
  Matrix &x = add({.name = "x", .format = Format::F16, .rows = 2, .columns = 64});
  x.fill([](int matrix, int half) { return static_cast<float>(64 * matrix + half); });
  Matrix &out =
      add({.name = "dump", .access = "output", .format = Format::F16, .rows = 16, .columns = 8});
  for (std::string transpose : {"", "transpose"}) {
    ASSERT_EQ(run(R"(
      %pitch = arith.constant 128 : i64
      %next = arith.addi %x_own, %pitch : i64
      %word0 = thread.load_global %x_own bytes 4 : i32
      %word1 = thread.load_global %next bytes 4 : i32
      %row = arith.muli %thread, %c16 : i32
      %place = arith.addi %buffer, %row : i32
      sm90.store_matrix )" +
                  transpose + R"( %place, %word0, %word1
      thread.sync_warp
    )" + dump(256)),
              "");
    expectElements(out, [&](int row, int column) {
      int matrix = row / 8;
      int element = transpose.empty() ? row % 8 * 8 + column : column * 8 + row % 8;
      return static_cast<float>(64 * matrix + element);
    });
  }
}

TEST_F(Models, AnEmptyInputReadsAsOneRowOfZeros) {
  add({.name = "x", .rows = 0});
  Matrix &out = add({.name = "out", .access = "output"});
  out.fill(numbered);
  ASSERT_EQ(run(R"(
    %word = thread.load_global %x_own bytes 4 : i32
    thread.store_global %out_own bytes 4, %word : i32)"),
            "");
  expectElements(out, [](int, int) { return 0.0F; });
}

class Wgmmas : public Models {
protected:
  /// Multiplies 64 rows of `a` by 16 of `b` over 32 bytes, from element `first` on, into a seed
  /// of 1. `loads` puts them at bytes 0 and 8192 of the buffer, and `low` goes into both
  /// descriptors.
  void expectProduct(int swizzle, int first, const std::string &loads, int low,
                     const std::string &high) {
    warps = 4;
    arrivals = 1;
    int bytes = formats.front() == Format::E4M3 ? 1 : 2;
    int depth = std::max(swizzle, 32) / bytes;
    int width = std::max(swizzle, 16) / bytes;
    auto name = [](Format format) {
      return std::string(dsl::nameOf(static_cast<dsl::Format>(format)));
    };
    Matrix &a = add({.name = "a",
                     .format = formats.front(),
                     .rows = 64,
                     .columns = depth,
                     .boxRows = 64,
                     .boxColumns = width,
                     .swizzle = swizzle});
    Matrix &b = add({.name = "b",
                     .format = formats.back(),
                     .rows = 64,
                     .columns = depth,
                     .boxRows = 64,
                     .boxColumns = width,
                     .swizzle = swizzle});
    a.fill([](int m, int k) { return static_cast<float>((m * 7 + k * k + m * k) % 17 - 8); });
    b.fill([](int n, int k) { return static_cast<float>((n * n + k * 5 + n * k) % 13 - 6); });
    Matrix &out =
        add({.name = "d", .access = "output", .format = Format::F32, .rows = 128, .columns = 8});
    ASSERT_EQ(run(R"(
      %second = arith.addi %buffer, %c8192 : i32
      scf.if %first {
        sm90.arrive_expecting %barrier bytes %c)" +
                  to_string(128 * depth * bytes) + loads + R"(
      }
      thread.barrier_wait %barrier parity %c0
      %start = arith.shrui %buffer, %c4 : i32
      %lhs = arith.addi %start, %c)" +
                  to_string(low + first * bytes / 16) + R"( : i32
      %rhs = arith.addi %lhs, %c512 : i32
      %one = arith.constant 1.0 : f32
      %seed = sm90.wgmma_seed %one, %one, %one, %one, %one, %one, %one, %one : <16>
      sm90.wgmma_fence
      %p = sm90.wgmma )" +
                  name(formats.front()) + " %lhs, " + name(formats.back()) + " %rhs layout " +
                  high + R"( into %seed : <16>
      sm90.wgmma_commit
      sm90.wgmma_wait 0
      %r:8 = sm90.wgmma_read %p : <16> -> f32, f32, f32, f32, f32, f32, f32, f32
      %eight = arith.constant 8 : i64
      %sixteen = arith.constant 16 : i64
      %row = arith.muli %ownOffset, %eight : i64
      %left = arith.addi %d, %row : i64
      %right = arith.addi %left, %sixteen : i64
      thread.store_global %left bytes 16, %r#0, %r#1, %r#2, %r#3 : f32, f32, f32, f32
      thread.store_global %right bytes 16, %r#4, %r#5, %r#6, %r#7 : f32, f32, f32, f32)"),
              "");

    // Where thread 0's registers lie in the product. Each other thread's are shifted from there.
    constexpr std::array kRows = {0, 0, 8, 8, 0, 0, 8, 8};
    constexpr std::array kColumns = {0, 1, 0, 1, 8, 9, 8, 9};
    expectElements(out, [&](int thread, int index) {
      float sum = 1;
      for (int k = first; k < first + 32 / bytes; ++k)
        sum += a.at(thread / 32 * 16 + thread % 32 / 4 + kRows[index], k) *
               b.at(thread % 4 * 2 + kColumns[index], k);
      return sum;
    });
  }

  std::array<Format, 2> formats = {Format::E4M3, Format::E5M2};
  const std::string wholeRows = R"(
    sm90.tma_load %a_map [%c0, %c0] to %buffer barrier %barrier
    sm90.tma_load %b_map [%c0, %c0] to %second barrier %barrier)";
};

TEST_F(Wgmmas, Swizzle128) { expectProduct(128, 96, wholeRows, 0, "0x40000040"); }
TEST_F(Wgmmas, Swizzle64) { expectProduct(64, 32, wholeRows, 0, "0x80000020"); }
TEST_F(Wgmmas, Swizzle32) { expectProduct(32, 0, wholeRows, 0, "0xC0000010"); }

TEST_F(Wgmmas, Bf16TakesSixteenElements) {
  formats.fill(Format::BF16);
  expectProduct(128, 48, wholeRows, 0, "0x40000040");
}

TEST_F(Wgmmas, F16TakesSixteenElements) {
  formats.fill(Format::F16);
  expectProduct(64, 16, wholeRows, 0, "0x80000020");
}

TEST_F(Wgmmas, NoSwizzle) {
  // Core matrices of 8 rows by 16 bytes lie 128 bytes apart down the rows, and 1024 along the sum.
  expectProduct(0, 0, wholeRows + R"(
    %a1 = arith.addi %buffer, %c1024 : i32
    %b1 = arith.addi %second, %c1024 : i32
    sm90.tma_load %a_map [%c16, %c0] to %a1 barrier %barrier
    sm90.tma_load %b_map [%c16, %c0] to %b1 barrier %barrier)",
                (1024 / 16) << 16, "8");
}

class Lanes : public Models {
protected:
  /// `body` defines an i32 `%result` in each thread.
  void expectResult(const std::string &body, const std::function<int(int)> &ofThread) {
    matrices.clear();
    Matrix &out = add({.name = "out", .access = "output"});
    ASSERT_EQ(run(body + "\nthread.store_global %out_own bytes 4, %result : i32"), "");
    expectElements(out, [&](int, int thread) { return static_cast<float>(ofThread(thread)); });
  }
};

TEST_F(Lanes, ShuffleAndVote) {
  expectResult("%result = thread.shuffle index %ownByte, %c37 : i32", [](int) { return 20; });
  expectResult("%result = thread.shuffle butterfly %thread, %c5 : i32",
               [](int t) { return t ^ 5; });
  expectResult(R"(
    %all = thread.vote_all %isLoader
    %some = thread.vote_all %first
    %high = arith.select %all, %c2, %c0 : i32
    %low = arith.extui %some : i1 to i32
    %result = arith.addi %high, %low : i32)",
               [](int) { return 2; });
}

TEST_F(Lanes, ReduceWholeNumbers) {
  expectResult("%result = thread.redux sum %thread", [](int) { return 31 * 32 / 2; });
  expectResult("%signed = arith.subi %thread, %c5 : i32\n%result = thread.redux max %signed",
               [](int) { return 26; });
}

TEST_F(Lanes, LeaveALoopOneByOne) {
  expectResult(R"(
    %odd = thread.variable %c0
    %pair:2 = scf.for %i = %c0 to %thread step %c1 iter_args(%p = %c1, %q = %c2) -> (i32, i32) : i32 {
      %isOdd = arith.trunci %i : i32 to i1
      scf.if %isOdd {
        %old = thread.get %odd
        %new = arith.addi %old, %c10 : i32
        thread.set %odd, %new
      }
      scf.yield %q, %p : i32, i32
    }
    %count = thread.get %odd
    %result = arith.addi %count, %pair#0 : i32)",
               [](int thread) { return thread / 2 * 10 + 1 + thread % 2; });
}

TEST_F(Lanes, DivideWithEachRounding) {
  auto divide = [](const std::string &op) {
    return "%x = arith.subi %thread, %c16 : i32\n%result = arith." + op + " %x, %c5 : i32";
  };
  expectResult(divide("divsi"), [](int thread) { return (thread - 16) / 5; });
  expectResult(divide("remsi"), [](int thread) { return (thread - 16) % 5; });
  expectResult(divide("floordivsi"), [](int thread) { return (thread + 4) / 5 - 4; });
  expectResult(divide("ceildivsi"), [](int thread) { return (thread + 8) / 5 - 4; });
}

TEST_F(Lanes, PackTheFirstNumberLowAndSaturate) {
  expectResult(R"(
    %one = arith.constant 1.0 : f32
    %huge = arith.constant -1.0e9 : f32
    %result = thread.pack e4m3 %one, %huge)",
               [](int) { return 0xFE38; });
}

} // namespace
} // namespace octile::test
