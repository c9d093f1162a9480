// Runs named barriers and the cluster's barrier.

#include "codegen/sim/machine/ThreadBarrier.h"

#include <algorithm>

namespace octile::sim {

bool NamedBarrier::sync(Warp &warp, int64_t threads) {
  if (freed & maskOf(warp.index)) {
    freed &= ~maskOf(warp.index);
    return true;
  }
  if (std::ranges::find(waiting, &warp) != waiting.end())
    return false;

  warp.requireAllLanes("bar.sync");
  warp.clock.converge();
  if (threads <= 0 || threads % kLanes != 0)
    warp.fail("bad operand", concat("syncs ", threads, " threads, which are not whole warps"));
  if (!waiting.empty() && threads != needed)
    warp.fail("stray arrival", concat("syncs ", threads, " threads on a named barrier"),
              {waiting.front()->deed(kAllLanes).remark(concat("syncs ", needed, " on it here"))});
  if (warp.clock.known(kAllLanes, agent) < rounds)
    warp.fail("stray arrival", "syncs on a named barrier, and nothing orders that after the end of "
                               "a round that other warps make up");

  needed = threads;
  warp.clock.release(kAllLanes, gathered);
  waiting.push_back(&warp);
  if (std::ssize(waiting) * kLanes < needed)
    return false;
  gathered.add({agent, ++rounds});
  for (Warp *member : waiting) {
    member->clock.acquire(kAllLanes, gathered);
    freed |= member == &warp ? 0 : maskOf(member->index);
  }
  waiting.clear();
  return true;
}

std::string NamedBarrier::describeWait() const {
  return concat("which has ", waiting.size() * kLanes, " of ", needed, " threads");
}

ClusterBarrier::Progress &ClusterBarrier::progressOf(const Warp &warp) {
  progress.resize(warps.size());
  return progress[warp.rank * (warps.back().index + 1) + warp.index];
}

Clock &ClusterBarrier::arrive(const Warp &warp) {
  Progress &own = progressOf(warp);
  if (own.arrivals != own.waits)
    warp.fail("stray arrival", "arrives on the cluster's barrier twice with no wait in between");
  return released[own.arrivals++ % 2];
}

const Warp *ClusterBarrier::firstAwaitedBy(const Warp &warp) {
  size_t round = progressOf(warp).waits;
  auto found = std::ranges::find_if(warps, [&](const Warp &other) {
    return !other.exited && progressOf(other).arrivals <= round;
  });
  return found == warps.end() ? nullptr : &*found;
}

bool ClusterBarrier::wait(Warp &warp) {
  if (firstAwaitedBy(warp))
    return false;
  warp.clock.acquire(kAllLanes, released[progressOf(warp).waits++ % 2]);
  return true;
}

std::string ClusterBarrier::describeWait(const Warp &warp) {
  return concat("the cluster's barrier, on which ", firstAwaitedBy(warp)->name(),
                " has not arrived");
}

} // namespace octile::sim
