// What gathering asks of the compiler, through its C API. Each function throws an Error with the
// compiler's diagnostics.

#pragma once

#include "octile/runtime.hpp"
#include "tools/fit/Timings.h"

namespace octile::fit {

/// What the compiler would do with a shape.
struct Survey {
  /// The fastest first, as the cost model has it.
  std::vector<Directives> ranking;
  size_t launches = 0;
};

Survey survey(const Shape &shape, const Card &card);

/// A kernel for the shape's layer, which takes any token count.
struct Compiled {
  Directives schedule;
  Kernel kernel;
  int64_t spilledBytes = 0;
};

Compiled compile(const Shape &shape, const Card &card, const Directives &schedule);

/// Without ptxas, spills would go unseen.
void requirePtxas();

} // namespace octile::fit
