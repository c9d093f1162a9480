// Joins and queries of vector clocks.

#include "codegen/sim/machine/Clock.h"

#include "dsl/kernel/Vectorised.h"

#include <algorithm>
#include <limits>

namespace octile::sim {

OCTILE_VECTORISED static void raise(Time *__restrict times, const Time *others, size_t count) {
  for (size_t agent = 0; agent < count; ++agent)
    times[agent] = std::max(times[agent], others[agent]);
}

void Clock::add(const Event &event) {
  times.resize(std::max<size_t>(times.size(), event.agent + std::bit_width(event.lanes)));
  for (unsigned lane : Bits{event.lanes})
    times[event.agent + lane] = std::max(times[event.agent + lane], event.time);
}

void Clock::join(const Clock &other) {
  times.resize(std::max(times.size(), other.times.size()));
  raise(times.data(), other.times.data(), other.times.size());
}

Time WarpClock::known(Mask lanes, Agent agent) const {
  Time time = std::numeric_limits<Time>::max();
  for (const Group &group : groups)
    if (group.lanes & lanes)
      time = std::min(time, group.clock[agent]);
  return time;
}

bool WarpClock::follows(Mask lanes, const Event &event) const {
  return std::ranges::all_of(groups, [&](const Group &group) {
    Mask observers = group.lanes & lanes;
    Mask missing = observers ? group.clock.missing(event) : 0;
    // A thread's own earlier events happen before it by program order, so they need no clock.
    return missing == 0 ||
           (event.agent == threads && missing == observers && std::has_single_bit(missing));
  });
}

void WarpClock::separate(Mask lanes) {
  for (size_t index = 0, count = groups.size(); index < count; ++index) {
    Mask inside = groups[index].lanes & lanes;
    if (inside == 0 || inside == groups[index].lanes)
      continue;
    groups[index].lanes &= ~lanes;
    groups.push_back({inside, groups[index].clock});
  }
}

void WarpClock::learn(Mask lanes, const Event &event) {
  separate(lanes);
  for (Group &group : groups)
    if (group.lanes & lanes)
      group.clock.add(event);
}

void WarpClock::acquire(Mask lanes, const Clock &clock) {
  separate(lanes);
  for (Group &group : groups)
    if (group.lanes & lanes)
      group.clock.join(clock);
}

void WarpClock::release(Mask lanes, Clock &clock) const {
  for (const Group &group : groups)
    if (group.lanes & lanes)
      clock.join(group.clock);
  clock.add(present(lanes));
}

void WarpClock::converge() {
  for (; groups.size() > 1; groups.pop_back())
    groups.front().clock.join(groups.back().clock);
  groups.front().lanes = kAllLanes;
  groups.front().clock.add(present(kAllLanes));
}

} // namespace octile::sim
