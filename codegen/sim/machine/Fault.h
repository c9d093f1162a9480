// What the machine throws when a kernel breaks one of the hardware's rules.

#pragma once

#include "codegen/sim/machine/Program.h"
#include "runtime/Error.h"

#include <string>
#include <vector>

namespace octile::sim {

using runtime::concat;

/// A sentence about one instruction.
struct Remark {
  Site site = 0;
  std::string text;
};

struct Fault {
  Remark error;
  std::vector<Remark> notes;
};

} // namespace octile::sim
