// The fixture of the tests of what the simulator reports.

#pragma once

#include "tests/unit/sim/Snippet.h"

#include <gmock/gmock.h>

namespace octile::test {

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
      sm90.arrive_expecting %barrier bytes %c8192
      sm90.tma_load %x_map [%c0, %c0] to %buffer barrier %barrier
    }
    thread.barrier_wait %barrier parity %c0
    %descriptor = arith.shrui %buffer, %c4 : i32
  )";

  /// Each of 128 threads starts to copy four pieces of `x` into the buffer.
  const std::string copyX = R"(
    %piece = arith.muli %thread, %c16 : i32
    scf.for %at = %piece to %c8192 step %c2048 : i32 {
      %to = arith.addi %buffer, %at : i32
      thread.copy %x to %to bytes 16 present %c16
    }
  )";
};

} // namespace octile::test
