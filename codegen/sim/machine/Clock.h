// Vector clocks: which events are certain to have happened, under every interleaving.

#pragma once

#include "codegen/sim/machine/Registers.h"

#include <vector>

namespace octile::sim {

/// Anything whose events come in an order: a thread, a barrier's phases, a warp's wgmma groups, or
/// a thread's TMA store groups.
using Agent = uint32_t;

/// Counts an agent's events, from 1.
using Time = uint32_t;

/// Numbers the agents of a cluster.
class Agents {
public:
  Agent add(unsigned count = 1) { return (next += count) - count; }

private:
  Agent next = 0;
};

/// One moment of some agents: `agent + lane` for each of `lanes`.
struct Event {
  Agent agent = 0;
  Time time = 0;
  Mask lanes = 1;
};

/// The latest known time of each agent.
class Clock {
public:
  Time operator[](Agent agent) const { return agent < times.size() ? times[agent] : 0; }

  void add(const Event &event);
  void join(const Clock &other);

  /// The lanes of `event` that are not known.
  Mask missing(const Event &event) const {
    Mask lanes = 0;
    for (unsigned lane : Bits{event.lanes})
      lanes |= (*this)[event.agent + lane] < event.time ? maskOf(lane) : 0;
    return lanes;
  }
  bool covers(const Event &event) const { return missing(event) == 0; }

private:
  std::vector<Time> times;
};

/// The clocks of a warp's 32 threads. Lanes that know the same share one.
class WarpClock {
public:
  explicit WarpClock(Agents &agents) : threads(agents.add(kLanes)) {}

  /// The present instruction, as `lanes` execute it.
  Event present(Mask lanes) const { return {threads, now, lanes}; }
  void tick() { ++now; }

  /// The latest time of `agent` that all of `lanes` know.
  Time known(Mask lanes, Agent agent) const;
  /// Whether `event` happens before the present instruction in each of `lanes`.
  bool follows(Mask lanes, const Event &event) const;

  void learn(Mask lanes, const Event &event);
  void acquire(Mask lanes, const Clock &clock);
  /// Adds all that `lanes` have done and know to `clock`.
  void release(Mask lanes, Clock &clock) const;
  /// Orders all that any lane has done and knows before what every lane does next.
  void converge();

private:
  struct Group {
    Mask lanes;
    Clock clock;
  };

  /// Makes `lanes` a union of groups.
  void separate(Mask lanes);

  Agent threads;
  Time now = 1;
  std::vector<Group> groups{{kAllLanes, {}}};
};

} // namespace octile::sim
