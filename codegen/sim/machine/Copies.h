// The cp.async copies that a warp's threads have in flight.

#pragma once

#include "codegen/sim/machine/Warp.h"

#include <optional>

namespace octile::sim {

/// Each thread's copies are an agent of their own, which nothing follows by program order.
class Copies {
public:
  Copies(Warp &warp, Agents &agents) : warp(warp), agents(agents) {}

  /// Starts a copy in one lane, and returns its end.
  Deed issue(unsigned lane);
  /// The end of all the copies that `lanes` have started.
  Event endOfAll(Mask lanes);
  /// Waits for those of the active lanes.
  void wait();

  /// Fails if a copy may still be writing shared memory.
  void checkIdle() const;

private:
  Warp &warp;
  Agents &agents;
  /// Most warps never copy, and would only make every clock longer.
  std::optional<Agent> first;
  Mask running = 0;
  Deed lastIssued;
};

} // namespace octile::sim
