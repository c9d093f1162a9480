// The barriers that count whole warps: a CTA's named ones, and the cluster's.

#pragma once

#include "codegen/sim/machine/Warp.h"

#include <deque>

namespace octile::sim {

/// `bar.sync` on one id.
class NamedBarrier {
public:
  explicit NamedBarrier(Agents &agents) : agent(agents.add()) {}

  /// Arrives unless the warp already has, and returns whether it may go on.
  bool sync(Warp &warp, int64_t threads);

  std::string describeWait() const;

private:
  Agent agent;
  Time rounds = 0;
  int64_t needed = 0;
  Clock gathered;
  std::vector<Warp *> waiting;
  /// The warps, by index, that a completed round has freed but that have not yet run.
  uint32_t freed = 0;
};

/// `barrier.cluster`. A warp that has exited counts as arrived.
class ClusterBarrier {
public:
  explicit ClusterBarrier(std::deque<Warp> &warps) : warps(warps) {}

  /// Arrives, and returns the clock that the round's waits will acquire.
  Clock &arrive(const Warp &warp);
  /// Returns whether the warp may go on.
  bool wait(Warp &warp);

  std::string describeWait(const Warp &warp);

private:
  struct Progress {
    size_t arrivals = 0;
    size_t waits = 0;
  };

  Progress &progressOf(const Warp &warp);
  const Warp *firstAwaitedBy(const Warp &warp);

  std::deque<Warp> &warps;
  std::vector<Progress> progress;
  /// Of even and of odd rounds: no warp can be two rounds ahead of another.
  std::array<Clock, 2> released;
};

} // namespace octile::sim
