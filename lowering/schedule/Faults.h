// Whether the hardware and the kernel allow a schedule.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// Why a schedule cannot work.
struct Fault {
  /// How many checks it passed, and by how much it missed this one.
  int passed = 0;
  int64_t excess = 0;
  /// The fields that could mend it, the likeliest first.
  llvm::SmallVector<Field, 4> suspects;
  std::string message;
};

std::optional<Fault> findFault(const Problem &problem, const Schedule &schedule);

} // namespace octile::lowering
