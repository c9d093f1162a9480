// The cp.async copies that a warp's threads have in flight.

#pragma once

#include "codegen/sim/machine/Warp.h"

#include <optional>

namespace octile::sim {

/// Each thread's copies are an agent of their own, which nothing follows by program order. A second
/// agent stands for the same copies once some thread has had a proxy fence after their end.
class Copies {
public:
  Copies(Warp &warp, Agents &agents) : warp(warp), agents(agents) {}

  /// Starts a copy in one lane, and returns its end.
  Deed issue(unsigned lane);
  /// The end of all the copies that `lanes` have started.
  Event endOfAll(Mask lanes);
  /// Waits for those of the active lanes.
  void wait();

  /// Records a proxy fence of another warp, or of this one.
  void fence(Warp &fencing) const;
  /// What the async proxy must follow to see a copy that has this end.
  static Event fenced(const Event &end) { return {end.agent + kLanes, end.time, end.lanes}; }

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
