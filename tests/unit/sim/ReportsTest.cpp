// Each fault that the simulator reports, beside the kernel that differs from it by the one op.

#include "tests/unit/sim/Snippet.h"

#include <gmock/gmock.h>

namespace octile::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Matcher;
using testing::StartsWith;

class Reports : public testing::Test, public Snippet {
protected:
  static constexpr uint64_t kSeeds = 16;

  Reports() {
    add({.name = "x",
         .format = Format::E4M3,
         .rows = 64,
         .columns = 128,
         .boxRows = 64,
         .boxColumns = 128,
         .swizzle = 128});
    add({.name = "y", .access = "output", .rows = 2, .boxRows = 1, .boxColumns = 32});
  }

  /// A verdict must not depend on the interleaving.
  void expect(const std::string &body, const Matcher<std::string> &report) {
    for (uint64_t seed = 0; seed < kSeeds; ++seed)
      ASSERT_THAT(run(body, seed), report) << "with seed " << seed;
  }

  /// `body` is sound, and without its lines that end in "// needed" it gets the report.
  void expectNeeded(std::string body, const Matcher<std::string> &report) {
    expect(body, "");
    for (size_t mark = 0; (mark = body.find("// needed")) != std::string::npos;) {
      size_t line = body.rfind('\n', mark) + 1;
      body.erase(line, body.find('\n', mark) - line);
    }
    expect(body, report);
  }

  /// Every thread ends up knowing that `x` is in the buffer, and has its descriptor.
  const std::string loadX = R"(
    scf.if %first {
      sm90.barrier_arrive %barrier expect %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    sm90.barrier_wait %barrier parity %c0
    %descriptor = arith.shrui %buffer, %c4 : i32
  )";

  /// Each of 128 threads starts to copy four pieces of `x` into the buffer.
  const std::string copyX = R"(
    %piece = arith.muli %thread, %c16 : i32
    scf.for %at = %piece to %c8192 step %c2048 : i32 {
      %to = arith.addi %buffer, %at : i32
      sm90.copy %x to %to bytes 16 present %c16
    }
  )";
};

TEST_F(Reports, NameTheLineOfTheSpecAndTheRole) {
  expect(R"(%word = sm90.load_shared %buffer bytes 4 : i32 loc("dense.oct":4:3))",
         "error at dense.oct:4: never written: warp 0 (loader) of CTA 0 reads byte 0 of 'buffer', "
         "which nothing has written before\n");
}

TEST_F(Reports, ADeadlockSaysWhoWaitsForWhat) {
  warps = 4;
  arrivals = 2;
  expect(R"(
    scf.if %first { sm90.barrier_arrive %barrier }
    scf.if %isLoader {
      sm90.barrier_wait %barrier parity %c0
    } else {
      sm90.sync_threads 1 threads 128
    })",
         "error at sm90.barrier_wait: deadlock: warp 0 (loader) of CTA 0 waits for phase 0 of the "
         "barrier at byte 0 of 'barrier', which has 1 of 2 arrivals and 0 of 0 bytes\n"
         "note at sm90.sync_threads: warp 1 (consumer) of CTA 0 and 2 more wait for named barrier "
         "1, which has 96 of 128 threads\n");
}

TEST_F(Reports, ADeadlockOnRegisters) {
  warps = 12;
  expectNeeded(R"(
    %isProducer = arith.cmpi ult, %warp, %c4 : i32
    scf.if %isProducer {
      sm90.set_registers 40 // needed
    } else {
      sm90.set_registers increase 232
    })",
               AllOf(StartsWith("error at sm90.set_registers: deadlock: warp 4 (consumer)"),
                     HasSubstr("64 more registers for each thread")));
}

TEST_F(Reports, TwoWarpsWriteTheSameBytes) {
  warps = 2;
  expectNeeded(R"(
    %isSecond = arith.cmpi eq, %thread, %c32 : i32
    scf.if %first { sm90.store_shared %buffer bytes 4, %c1 : i32 loc("a.oct":1:1) }
    sm90.sync_threads 0 threads 64 // needed
    scf.if %isSecond { sm90.store_shared %buffer bytes 2, %c1 : i32 loc("a.oct":2:1) })",
               AllOf(HasSubstr(": race: "), HasSubstr("a.oct:1"), HasSubstr("a.oct:2"),
                     HasSubstr("warp 0 (loader)"), HasSubstr("warp 1 (consumer)")));
}

TEST_F(Reports, NeighbouringBytesDoNotRace) {
  warps = 2;
  expect(R"(
    %place = arith.addi %buffer, %thread : i32
    sm90.store_shared %place bytes 1, %thread : i32
    %byte = sm90.load_shared %place bytes 1 : i32)",
         "");
}

TEST_F(Reports, LanesOfOneWarpAreNotOrdered) {
  expectNeeded(R"(
    scf.if %first { sm90.store_shared %buffer bytes 4, %c1 : i32 }
    sm90.sync_warp // needed
    %word = sm90.load_shared %buffer bytes 4 : i32)",
               AllOf(StartsWith("error at sm90.load_shared: race: warp 0 (loader)"),
                     HasSubstr("note at sm90.store_shared")));
}

TEST_F(Reports, ALoadIsReadBeforeItsBarrier) {
  arrivals = 1;
  expectNeeded(
      R"(
    scf.if %first {
      sm90.barrier_arrive %barrier expect %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    sm90.sync_warp
    sm90.barrier_wait %barrier parity %c0 // needed
    %word = sm90.load_shared %buffer bytes 4 : i32)",
      AllOf(StartsWith("error at sm90.load_shared: race"), HasSubstr("note at sm90.tma_load")));
}

TEST_F(Reports, AStageIsRefilledUnderAWgmma) {
  warps = 4;
  arrivals = 1;
  expectNeeded(loadX + R"(
    sm90.wgmma_fence
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0 // needed
    sm90.sync_threads 0 threads 128
    scf.if %first {
      sm90.barrier_arrive %barrier expect %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    sm90.barrier_wait %barrier parity %c1
    sm90.wgmma_wait 0)",
               AllOf(StartsWith("error at sm90.tma_load: refilled under a wgmma: warp 0 (loader)"),
                     HasSubstr("note at sm90.wgmma: ")));
}

TEST_F(Reports, AnAccumulatorIsReadBeforeItsWait) {
  warps = 4;
  arrivals = 1;
  expectNeeded(loadX + R"(
    sm90.wgmma_fence
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    %q = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 1 : <8> loc("a.oct":2:1)
    sm90.wgmma_commit
    sm90.wgmma_wait 1
    %older:4 = sm90.wgmma_read %p : <8> -> f32, f32, f32, f32
    sm90.wgmma_wait 0 // needed
    %newer:4 = sm90.wgmma_read %q : <8> -> f32, f32, f32, f32)",
               AllOf(StartsWith("error at sm90.wgmma_read: accumulator read too early"),
                     HasSubstr("note at a.oct:2")));
}

TEST_F(Reports, AWgmmaHasNoFence) {
  warps = 4;
  arrivals = 1;
  expectNeeded(loadX + R"(
    sm90.wgmma_fence // needed
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0)",
               StartsWith("error at sm90.wgmma: missing wgmma fence"));
}

TEST_F(Reports, AProxyFenceIsMissing) {
  expectNeeded(R"(
    %place = arith.addi %buffer, %ownByte : i32
    sm90.store_shared %place bytes 4, %thread : i32
    sm90.fence async_proxy // needed
    sm90.sync_warp
    scf.if %first {
      sm90.tma_store %y_map [%c0, %c0] from %buffer
      sm90.tma_commit
      sm90.tma_wait 0
    })",
               AllOf(StartsWith("error at sm90.tma_store: missing proxy fence: warp 0 (loader)"),
                     HasSubstr("note at sm90.store_shared")));
}

TEST_F(Reports, ACopyIsReadBeforeItLands) {
  expectNeeded(R"(
    %place = arith.addi %buffer, %ownByte : i32
    sm90.copy %x to %place bytes 4 present %c4
    sm90.copy_wait // needed
    sm90.sync_warp
    %word = sm90.load_shared %buffer bytes 4 : i32)",
               AllOf(StartsWith("error at sm90.load_shared: race"),
                     HasSubstr("note at sm90.copy: warp 0 (loader) of CTA 0 starts a cp.async")));
}

TEST_F(Reports, AnArrivalCoversOnlyEarlierCopiesAndOnlyIfItWaitsForThem) {
  warps = 4;
  arrivals = 128;
  std::string read = R"(
    sm90.barrier_wait %barrier parity %c0
    %word = sm90.load_shared %buffer bytes 4 : i32
    sm90.copy_wait)";
  expect(copyX + "sm90.copy_arrive %barrier" + read, "");
  expect(copyX + "sm90.barrier_arrive %barrier" + read, HasSubstr("load_shared: race"));
  expect("sm90.copy_arrive %barrier" + copyX + "sm90.sync_threads 0 threads 128" + read,
         HasSubstr("load_shared: race"));
}

TEST_F(Reports, AProxyFenceIsMissingAfterACopy) {
  warps = 4;
  arrivals = 128;
  // A fence before the copies have landed does not count.
  expectNeeded(copyX + R"(
    sm90.copy_arrive %barrier
    sm90.fence async_proxy
    sm90.barrier_wait %barrier parity %c0
    sm90.fence async_proxy // needed
    %descriptor = arith.shrui %buffer, %c4 : i32
    sm90.wgmma_fence
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0
    sm90.copy_wait)",
               AllOf(StartsWith("error at sm90.wgmma: missing proxy fence"),
                     HasSubstr("note at sm90.copy")));
}

TEST_F(Reports, AWarpExitsUnderACopy) {
  warps = 4;
  expectNeeded(copyX + "sm90.copy_wait // needed\n",
               HasSubstr("exits while a cp.async may still write shared memory"));
}

TEST_F(Reports, ACopyReadsMoreThanItsSize) {
  expect("sm90.copy %x to %buffer bytes 4 present %c8",
         HasSubstr("bad operand: warp 0 (loader) of CTA 0 reads 8 bytes in a cp.async of 4"));
}

TEST_F(Reports, ACopyForAdaSpansPastItsTensor) {
  add({.name = "twelve", .columns = 3});
  auto copy = [](const std::string &tensor) {
    return "sm90.copy " + tensor + R"( to %buffer bytes 16 present %c12 {target = "sm_89"})";
  };
  expect("scf.if %first {" + copy("%x") + "}\nsm90.copy_wait", "");
  expect(copy("%twelve"), HasSubstr("16 bytes, of which 4 lie past the end of 'twelve'"));
}

TEST_F(Reports, ABufferIsRewrittenUnderAStore) {
  expectNeeded(
      R"(
    %place = arith.addi %buffer, %ownByte : i32
    scf.for %row = %c0 to %c2 step %c1 : i32 {
      sm90.store_shared %place bytes 4, %thread : i32
      sm90.fence async_proxy
      sm90.sync_warp
      scf.if %first {
        sm90.tma_store %y_map [%c0, %row] from %buffer
        sm90.tma_commit
        sm90.tma_wait 0 // needed
      }
      sm90.sync_warp
    })",
      AllOf(StartsWith("error at sm90.store_shared: race"), HasSubstr("note at sm90.tma_store")));
}

TEST_F(Reports, AByteCountIsWrong) {
  arrivals = 1;
  for (std::string bytes : {"8176", "8208"})
    expect(
        R"(
      scf.if %first {
        sm90.barrier_arrive %barrier expect %c)" +
            bytes + R"(
        sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
      }
      sm90.barrier_wait %barrier parity %c0)",
        "error at sm90.barrier_arrive: wrong byte count: warp 0 (loader) of CTA 0 leaves phase 0 "
        "of the barrier at byte 0 of 'barrier' expecting " +
            bytes + " bytes, but 8192 land\n");
}

TEST_F(Reports, BytesLandAfterTheirPhase) {
  arrivals = 1;
  expect(R"(
    %second = arith.addi %buffer, %c8192 : i32
    scf.if %first {
      sm90.barrier_arrive %barrier expect %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
      sm90.tma_load %x_map [%c0, %c0] to %second barrier %barrier
    })",
         StartsWith("error at sm90.tma_load: wrong byte count"));
}

TEST_F(Reports, ALaggingLaneCanBeLapped) {
  warps = 2;
  arrivals = 1;
  expectNeeded(R"(
    %isSecond = arith.cmpi eq, %thread, %c32 : i32
    scf.if %first {
      sm90.barrier_arrive %barrier
      sm90.barrier_wait %other parity %c0
      sm90.barrier_wait %barrier parity %c0
      sm90.barrier_arrive %barrier
    }
    scf.if %isLoader {
    } else {
      sm90.barrier_wait %barrier parity %c0 loc("a.oct":3:1)
      sm90.sync_warp // needed
      scf.if %isSecond { sm90.barrier_arrive %other }
    })",
               StartsWith("error at a.oct:3: lapped waiter: warp 1 (consumer) of CTA 0"));
}

TEST_F(Reports, ACtaExitsWhileAPeerCanSignalIt) {
  cluster = 2;
  arrivals = 1;
  expectNeeded(
      R"(
    scf.if %isRank0 {
      sm90.barrier_wait %barrier parity %c0 // needed
    } else {
      scf.if %first { sm90.barrier_arrive %barrier rank %c0 }
    })",
      AllOf(StartsWith("error at sm90.barrier_arrive: early exit: warp 0 (loader) of CTA 1"),
            HasSubstr("in CTA 0")));
}

TEST_F(Reports, APeersBarrierIsUsedBeforeItIsReady) {
  cluster = 2;
  expectNeeded(R"(
    scf.if %first {
      sm90.barrier_init %barrier count 1
      sm90.fence barrier_init // needed
    }
    sm90.cluster_arrive
    sm90.cluster_wait
    scf.if %isRank0 {
      sm90.barrier_wait %barrier parity %c0
    } else {
      scf.if %first { sm90.barrier_arrive %barrier rank %c0 }
    })",
               StartsWith("error at sm90.barrier_arrive: uninitialised barrier"));
}

TEST_F(Reports, ABarrierGetsOneArrivalTooMany) {
  arrivals = 31;
  expect("sm90.barrier_arrive %barrier", StartsWith("error at sm90.barrier_arrive: stray arrival"));
}

TEST_F(Reports, ADependentLaunchDoesNotWait) {
  dependent = true;
  expectNeeded(R"(
    sm90.grid_wait // needed
    sm90.store_global %y_own bytes 4, %thread : i32)",
               StartsWith("error at sm90.store_global: race"));
}

TEST_F(Reports, AFirstLaunchReadsOrReleasesBeforeItsWait) {
  dependent = true;
  expectNeeded("\nsm90.grid_wait // needed\n%word = sm90.load_global %x bytes 4 : i32",
               StartsWith("error at sm90.load_global: race"));
  expectNeeded("\nsm90.grid_wait // needed\nsm90.grid_release",
               HasSubstr("race: warp 0 (loader) of CTA 0 lets the next kernel start"));
}

TEST_F(Reports, AGlobalAccessIsOutOfBounds) {
  warps = 3;
  expect(
      "sm90.store_global %y_own bytes 4, %thread : i32",
      StartsWith("error at sm90.store_global: out of bounds: warp 2 (consumer) of CTA 0 writes 4 "
                 "bytes at byte 128 of row 1 of 'y'"));
  expect("sm90.store_global %x_own bytes 4, %thread : i32",
         HasSubstr("writes to 'x', which is an input"));
}

TEST_F(Reports, ASharedAccessIsOutOfBoundsOrMisaligned) {
  expect(R"(
    %place = arith.subi %buffer, %c4 : i32
    sm90.store_shared %place bytes 4, %c1 : i32)",
         StartsWith("error at sm90.store_shared: out of bounds"));
  expect(R"(
    %place = arith.addi %buffer, %c2 : i32
    sm90.store_shared %place bytes 4, %c1 : i32)",
         StartsWith("error at sm90.store_shared: misaligned access"));
}

TEST_F(Reports, ATmaStoreOverrunsARowThatEndsInsideAChunk) {
  add({.name = "z", .access = "output", .columns = 30, .boxRows = 1, .boxColumns = 32});
  expect(R"(
    %place = arith.addi %buffer, %ownByte : i32
    sm90.store_shared %place bytes 4, %thread : i32
    sm90.fence async_proxy
    sm90.sync_warp
    scf.if %first { sm90.tma_store %z_map [%c0, %c0] from %buffer })",
         AllOf(StartsWith("error at sm90.tma_store: out of bounds"), HasSubstr("120 bytes")));
}

TEST_F(Reports, AnOutputIsReadBeforeItIsWritten) {
  expectNeeded(R"(
    sm90.store_global %y_own bytes 4, %thread : i32 // needed
    %word = sm90.load_global %y_own bytes 4 : i32)",
               StartsWith("error at sm90.load_global: never written"));
}

TEST_F(Reports, TwoClustersAddIntoTheSameElement) {
  clusters = 2;
  add({.name = "sum", .access = "accumulate"});
  expect(R"(
    %word = sm90.load_global %sum_own bytes 4 : i32
    sm90.store_global %sum_own bytes 4, %word : i32)",
         AllOf(StartsWith("error at sm90.store_global: race"), HasSubstr("another cluster")));
}

/// Two CTAs, of which one passes a word from each thread to the other.
class FlagReports : public Reports {
protected:
  FlagReports() {
    clusters = 2;
    add({.name = "slot", .access = "workspace"});
    add({.name = "flag", .access = "workspace"});
  }

  static std::string between(int sender, const std::string &send, const std::string &receive) {
    return "%sends = arith.cmpi eq, %cta, %c" + std::to_string(sender) + " : i32\n" +
           "scf.if %sends {\n" + send + "\n} else {\n" + receive + "\n}";
  }

  const std::string send = R"(
    sm90.store_global %slot_own bytes 4, %thread : i32
    sm90.sync_warp
    scf.if %first { sm90.flag_raise %flag })";
  const std::string receive = R"(
    sm90.flag_take %flag
    %word = sm90.load_global %slot_own bytes 4 : i32)";
};

TEST_F(FlagReports, AFlagIsRaisedBeforeAllLanesHaveWritten) {
  expectNeeded(between(0, R"(
    sm90.store_global %slot_own bytes 4, %thread : i32
    sm90.sync_warp // needed
    scf.if %first { sm90.flag_raise %flag })",
                       receive),
               StartsWith("error at sm90.load_global: race"));
}

TEST_F(FlagReports, AReadComesBeforeItsWait) {
  expect(between(0, send, R"(
    %word = sm90.load_global %slot_own bytes 4 : i32
    sm90.flag_take %flag)"),
         StartsWith("error at sm90.load_global: race"));
}

TEST_F(FlagReports, AWaitCanNeverEnd) {
  auto deadlock = AllOf(StartsWith("error at sm90.flag_take: deadlock"),
                        HasSubstr("waits for the flag at byte 0 of 'flag'"));
  expect(between(0, "", receive), deadlock);
  // The later CTA may be unable to start until the earlier one has ended.
  expect(between(1, send, receive), deadlock);
}

TEST_F(FlagReports, AFlagIsLeftRaised) {
  expect(between(0, send, ""), StartsWith("error at sm90.flag_raise: stale flag"));
  expect(send, AllOf(StartsWith("error at sm90.flag_raise: race"), HasSubstr("already raised")));
}

TEST_F(Reports, AnAssertionFailsInOneLane) {
  expect(R"(
    %holds = arith.cmpi ne, %thread, %c7 : i32
    sm90.assert %holds, "this is thread 7")",
         AllOf(StartsWith("error at sm90.assert: trap"), HasSubstr("this is thread 7")));
}

TEST_F(Reports, AWarpWideOpIsReachedByOneLane) {
  expect("scf.if %first { sm90.sync_warp }", StartsWith("error at sm90.sync_warp: divergence"));
}

TEST_F(Reports, AnOpHasNoModel) {
  expect(R"(
    %x0 = arith.sitofp %thread : i32 to f32
    %x1 = math.sin %x0 : f32)",
         "error at math.sin: the simulator has no model of 'math.sin'\n");
}

} // namespace
} // namespace octile::test
