// The simulator's reports of bad accesses, of faults between clusters, and of traps.

#include "tests/unit/sim/Reports.h"

namespace octile::test {
namespace {

TEST_F(Reports, AGlobalAccessIsOutOfBounds) {
  warps = 3;
  expect(
      "thread.store_global %y_own bytes 4, %thread : i32",
      StartsWith("error at thread.store_global: out of bounds: warp 2 (consumer) of CTA 0 writes 4 "
                 "bytes at byte 128 of row 1 of 'y'"));
  expect("thread.store_global %x_own bytes 4, %thread : i32",
         HasSubstr("writes to 'x', which is an input"));
}

TEST_F(Reports, ASharedAccessIsOutOfBoundsOrMisaligned) {
  expect(R"(
    %place = arith.subi %buffer, %c4 : i32
    thread.store_shared %place bytes 4, %c1 : i32)",
         StartsWith("error at thread.store_shared: out of bounds"));
  expect(R"(
    %place = arith.addi %buffer, %c2 : i32
    thread.store_shared %place bytes 4, %c1 : i32)",
         StartsWith("error at thread.store_shared: misaligned access"));
}

TEST_F(Reports, ATmaStoreOverrunsARowThatEndsInsideAChunk) {
  add({.name = "z", .access = "output", .columns = 30, .boxRows = 1, .boxColumns = 32});
  expect(R"(
    %place = arith.addi %buffer, %ownByte : i32
    thread.store_shared %place bytes 4, %thread : i32
    sm90.fence async_proxy
    thread.sync_warp
    scf.if %first { sm90.tma_store %z_map [%c0, %c0] from %buffer })",
         AllOf(StartsWith("error at sm90.tma_store: out of bounds"), HasSubstr("120 bytes")));
}

TEST_F(Reports, AnOutputIsReadBeforeItIsWritten) {
  expectNeeded(R"(
    thread.store_global %y_own bytes 4, %thread : i32 // needed
    %word = thread.load_global %y_own bytes 4 : i32)",
               StartsWith("error at thread.load_global: never written"));
}

TEST_F(Reports, TwoClustersAddIntoTheSameElement) {
  clusters = 2;
  add({.name = "sum", .access = "accumulate"});
  expect(R"(
    %word = thread.load_global %sum_own bytes 4 : i32
    thread.store_global %sum_own bytes 4, %word : i32)",
         AllOf(StartsWith("error at thread.store_global: race"), HasSubstr("another cluster")));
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
    thread.store_global %slot_own bytes 4, %thread : i32
    thread.sync_warp
    scf.if %first { thread.flag_raise %flag })";
  const std::string receive = R"(
    thread.flag_take %flag
    %word = thread.load_global %slot_own bytes 4 : i32)";
};

TEST_F(FlagReports, AFlagIsRaisedBeforeAllLanesHaveWritten) {
  expectNeeded(between(0, R"(
    thread.store_global %slot_own bytes 4, %thread : i32
    thread.sync_warp // needed
    scf.if %first { thread.flag_raise %flag })",
                       receive),
               StartsWith("error at thread.load_global: race"));
}

TEST_F(FlagReports, AReadComesBeforeItsWait) {
  expect(between(0, send, R"(
    %word = thread.load_global %slot_own bytes 4 : i32
    thread.flag_take %flag)"),
         StartsWith("error at thread.load_global: race"));
}

TEST_F(FlagReports, AWaitCanNeverEnd) {
  auto deadlock = AllOf(StartsWith("error at thread.flag_take: deadlock"),
                        HasSubstr("waits for the flag at byte 0 of 'flag'"));
  expect(between(0, "", receive), deadlock);
  // The later CTA may be unable to start until the earlier one has ended.
  expect(between(1, send, receive), deadlock);
}

TEST_F(FlagReports, AFlagIsLeftRaised) {
  expect(between(0, send, ""), StartsWith("error at thread.flag_raise: stale flag"));
  expect(send, AllOf(StartsWith("error at thread.flag_raise: race"), HasSubstr("already raised")));
}

TEST_F(Reports, AnAssertionFailsInOneLane) {
  expect(R"(
    %holds = arith.cmpi ne, %thread, %c7 : i32
    thread.assert %holds, "this is thread 7")",
         AllOf(StartsWith("error at thread.assert: trap"), HasSubstr("this is thread 7")));
}

TEST_F(Reports, AWarpWideOpIsReachedByOneLane) {
  expect("scf.if %first { thread.sync_warp }", StartsWith("error at thread.sync_warp: divergence"));
}

TEST_F(Reports, AnOpHasNoModel) {
  expect(R"(
    %x0 = arith.sitofp %thread : i32 to f32
    %x1 = math.sin %x0 : f32)",
         "error at math.sin: the simulator has no model of 'math.sin'\n");
}

} // namespace
} // namespace octile::test
