// Each fault of synchronisation in a cluster, beside the kernel that differs from it by the one op.

#include "tests/unit/sim/Reports.h"

namespace octile::test {
namespace {

TEST_F(Reports, NameTheLineOfTheSpecAndTheRole) {
  expect(R"(%word = thread.load_shared %buffer bytes 4 : i32 loc("dense.oct":4:3))",
         "error at dense.oct:4: never written: warp 0 (loader) of CTA 0 reads byte 0 of 'buffer', "
         "which nothing has written before\n");
}

TEST_F(Reports, ADeadlockSaysWhoWaitsForWhat) {
  warps = 4;
  arrivals = 2;
  expect(
      R"(
    scf.if %first { thread.barrier_arrive %barrier }
    scf.if %isLoader {
      thread.barrier_wait %barrier parity %c0
    } else {
      thread.sync_threads 1 threads 128
    })",
      "error at thread.barrier_wait: deadlock: warp 0 (loader) of CTA 0 waits for phase 0 of the "
      "barrier at byte 0 of 'barrier', which has 1 of 2 arrivals and 0 of 0 bytes\n"
      "note at thread.sync_threads: warp 1 (consumer) of CTA 0 and 2 more wait for named barrier "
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
    scf.if %first { thread.store_shared %buffer bytes 4, %c1 : i32 loc("a.oct":1:1) }
    thread.sync_threads 0 threads 64 // needed
    scf.if %isSecond { thread.store_shared %buffer bytes 2, %c1 : i32 loc("a.oct":2:1) })",
               AllOf(HasSubstr(": race: "), HasSubstr("a.oct:1"), HasSubstr("a.oct:2"),
                     HasSubstr("warp 0 (loader)"), HasSubstr("warp 1 (consumer)")));
}

TEST_F(Reports, NeighbouringBytesDoNotRace) {
  warps = 2;
  expect(R"(
    %place = arith.addi %buffer, %thread : i32
    thread.store_shared %place bytes 1, %thread : i32
    %byte = thread.load_shared %place bytes 1 : i32)",
         "");
}

TEST_F(Reports, LanesOfOneWarpAreNotOrdered) {
  expectNeeded(R"(
    scf.if %first { thread.store_shared %buffer bytes 4, %c1 : i32 }
    thread.sync_warp // needed
    %word = thread.load_shared %buffer bytes 4 : i32)",
               AllOf(StartsWith("error at thread.load_shared: race: warp 0 (loader)"),
                     HasSubstr("note at thread.store_shared")));
}

TEST_F(Reports, ALoadIsReadBeforeItsBarrier) {
  arrivals = 1;
  expectNeeded(
      R"(
    scf.if %first {
      sm90.arrive_expecting %barrier bytes %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    thread.sync_warp
    thread.barrier_wait %barrier parity %c0 // needed
    %word = thread.load_shared %buffer bytes 4 : i32)",
      AllOf(StartsWith("error at thread.load_shared: race"), HasSubstr("note at sm90.tma_load")));
}

TEST_F(Reports, AStageIsRefilledUnderAWgmma) {
  warps = 4;
  arrivals = 1;
  expectNeeded(loadX + R"(
    sm90.wgmma_fence
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0 // needed
    thread.sync_threads 0 threads 128
    scf.if %first {
      sm90.arrive_expecting %barrier bytes %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    thread.barrier_wait %barrier parity %c1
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
    thread.store_shared %place bytes 4, %thread : i32
    sm90.fence async_proxy // needed
    thread.sync_warp
    scf.if %first {
      sm90.tma_store %y_map [%c0, %c0] from %buffer
      sm90.tma_commit
      sm90.tma_wait 0
    })",
               AllOf(StartsWith("error at sm90.tma_store: missing proxy fence: warp 0 (loader)"),
                     HasSubstr("note at thread.store_shared")));
}

TEST_F(Reports, ACopyIsReadBeforeItLands) {
  expectNeeded(R"(
    %place = arith.addi %buffer, %ownByte : i32
    thread.copy %x to %place bytes 4 present %c4
    thread.copy_wait // needed
    thread.sync_warp
    %word = thread.load_shared %buffer bytes 4 : i32)",
               AllOf(StartsWith("error at thread.load_shared: race"),
                     HasSubstr("note at thread.copy: warp 0 (loader) of CTA 0 starts a cp.async")));
}

TEST_F(Reports, AnArrivalCoversOnlyEarlierCopiesAndOnlyIfItWaitsForThem) {
  warps = 4;
  arrivals = 128;
  std::string read = R"(
    thread.barrier_wait %barrier parity %c0
    %word = thread.load_shared %buffer bytes 4 : i32
    thread.copy_wait)";
  expect(copyX + "thread.copy_arrive %barrier" + read, "");
  expect(copyX + "thread.barrier_arrive %barrier" + read, HasSubstr("load_shared: race"));
  expect("thread.copy_arrive %barrier" + copyX + "thread.sync_threads 0 threads 128" + read,
         HasSubstr("load_shared: race"));
}

TEST_F(Reports, AProxyFenceIsMissingAfterACopy) {
  warps = 4;
  arrivals = 128;
  // A fence before the copies have landed does not count.
  expectNeeded(copyX + R"(
    thread.copy_arrive %barrier
    sm90.fence async_proxy
    thread.barrier_wait %barrier parity %c0
    sm90.fence async_proxy // needed
    %descriptor = arith.shrui %buffer, %c4 : i32
    sm90.wgmma_fence
    %p = sm90.wgmma e4m3 %descriptor, e4m3 %descriptor layout 0x40000040 slot 0 : <8>
    sm90.wgmma_commit
    sm90.wgmma_wait 0
    thread.copy_wait)",
               AllOf(StartsWith("error at sm90.wgmma: missing proxy fence"),
                     HasSubstr("note at thread.copy")));
}

TEST_F(Reports, AWarpExitsUnderACopy) {
  warps = 4;
  expectNeeded(copyX + "thread.copy_wait // needed\n",
               HasSubstr("exits while a cp.async may still write shared memory"));
}

TEST_F(Reports, ACopyReadsMoreThanItsSize) {
  expect("thread.copy %x to %buffer bytes 4 present %c8",
         HasSubstr("bad operand: warp 0 (loader) of CTA 0 reads 8 bytes in a cp.async of 4"));
}

TEST_F(Reports, ACopyForAdaSpansPastItsTensor) {
  add({.name = "twelve", .columns = 3});
  auto copy = [](const std::string &tensor) {
    return "thread.copy " + tensor + R"( to %buffer bytes 16 present %c12 {target = "sm_89"})";
  };
  expect("scf.if %first {" + copy("%x") + "}\nthread.copy_wait", "");
  expect(copy("%twelve"), HasSubstr("16 bytes, of which 4 lie past the end of 'twelve'"));
}

TEST_F(Reports, ABufferIsRewrittenUnderAStore) {
  expectNeeded(
      R"(
    %place = arith.addi %buffer, %ownByte : i32
    scf.for %row = %c0 to %c2 step %c1 : i32 {
      thread.store_shared %place bytes 4, %thread : i32
      sm90.fence async_proxy
      thread.sync_warp
      scf.if %first {
        sm90.tma_store %y_map [%c0, %row] from %buffer
        sm90.tma_commit
        sm90.tma_wait 0 // needed
      }
      thread.sync_warp
    })",
      AllOf(StartsWith("error at thread.store_shared: race"), HasSubstr("note at sm90.tma_store")));
}

TEST_F(Reports, AByteCountIsWrong) {
  arrivals = 1;
  for (std::string bytes : {"8176", "8208"})
    expect(
        R"(
      scf.if %first {
        sm90.arrive_expecting %barrier bytes %c)" +
            bytes + R"(
        sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
      }
      thread.barrier_wait %barrier parity %c0)",
        "error at sm90.arrive_expecting: wrong byte count: warp 0 (loader) of CTA 0 leaves phase 0 "
        "of the barrier at byte 0 of 'barrier' expecting " +
            bytes + " bytes, but 8192 land\n");
}

TEST_F(Reports, BytesLandAfterTheirPhase) {
  arrivals = 1;
  expect(R"(
    %second = arith.addi %buffer, %c8192 : i32
    scf.if %first {
      sm90.arrive_expecting %barrier bytes %c8192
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
      thread.barrier_arrive %barrier
      thread.barrier_wait %other parity %c0
      thread.barrier_wait %barrier parity %c0
      thread.barrier_arrive %barrier
    }
    scf.if %isLoader {
    } else {
      thread.barrier_wait %barrier parity %c0 loc("a.oct":3:1)
      thread.sync_warp // needed
      scf.if %isSecond { thread.barrier_arrive %other }
    })",
               StartsWith("error at a.oct:3: lapped waiter: warp 1 (consumer) of CTA 0"));
}

TEST_F(Reports, ACtaExitsWhileAPeerCanSignalIt) {
  cluster = 2;
  arrivals = 1;
  expectNeeded(
      R"(
    scf.if %isRank0 {
      thread.barrier_wait %barrier parity %c0 // needed
    } else {
      scf.if %first { sm90.arrive_remote %barrier rank %c0 }
    })",
      AllOf(StartsWith("error at sm90.arrive_remote: early exit: warp 0 (loader) of CTA 1"),
            HasSubstr("in CTA 0")));
}

TEST_F(Reports, APeersBarrierIsUsedBeforeItIsReady) {
  cluster = 2;
  expectNeeded(R"(
    scf.if %first {
      thread.barrier_init %barrier count 1
      sm90.fence barrier_init // needed
    }
    sm90.cluster_arrive
    sm90.cluster_wait
    scf.if %isRank0 {
      thread.barrier_wait %barrier parity %c0
    } else {
      scf.if %first { sm90.arrive_remote %barrier rank %c0 }
    })",
               StartsWith("error at sm90.arrive_remote: uninitialised barrier"));
}

TEST_F(Reports, ABarrierGetsOneArrivalTooMany) {
  arrivals = 31;
  expect("thread.barrier_arrive %barrier",
         StartsWith("error at thread.barrier_arrive: stray arrival"));
}

TEST_F(Reports, ADependentLaunchDoesNotWait) {
  dependent = true;
  expectNeeded(R"(
    sm90.grid_wait // needed
    thread.store_global %y_own bytes 4, %thread : i32)",
               StartsWith("error at thread.store_global: race"));
}

TEST_F(Reports, AFirstLaunchReadsOrReleasesBeforeItsWait) {
  dependent = true;
  expectNeeded("\nsm90.grid_wait // needed\n%word = thread.load_global %x bytes 4 : i32",
               StartsWith("error at thread.load_global: race"));
  expectNeeded("\nsm90.grid_wait // needed\nsm90.grid_release",
               HasSubstr("race: warp 0 (loader) of CTA 0 lets the next kernel start"));
}

} // namespace
} // namespace octile::test
