// Draws a program, a legal schedule for it, and sizes at which that schedule's edges show.

#pragma once

#include "tests/unit/kernels/Build.h"
#include "tests/unit/kernels/Programs.h"

#include <set>

namespace octile::test {

struct Cases {
  Build build;
  std::vector<Sizes> sizes;
  /// What they exercise: each directive that was given, such as "swap on" or "stages", and each
  /// edge, such as "stages + 1 steps".
  std::set<std::string> features;
};

/// `count` sizes for one compiled kernel, each of at most about `work` multiply-adds.
Cases drawCases(Dice &dice, int count, int64_t work, Operands operands, const char *target);

} // namespace octile::test
