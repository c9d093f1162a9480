// Runs mbarriers, and checks that every use of one would meet the same phase in any interleaving.

#include "codegen/sim/machine/Mbarriers.h"

#include <algorithm>

namespace octile::sim {

constexpr uint32_t kBarrierBytes = 8;
/// The most arrivals, and the most bytes, that a phase can count.
constexpr uint32_t kMaxCount = (1U << 20) - 1;

std::string Mbarriers::nameOf(const Warp &warp, uint32_t offset) const {
  return concat("the barrier at ", shared.describe(offset),
                warp.cta == cta ? "" : concat(" in CTA ", cta));
}

uint32_t Mbarriers::locate(const Warp &warp, uint32_t address) const {
  return shared.locate(warp, address, kBarrierBytes, kBarrierBytes);
}

void Mbarriers::initialise(Warp &warp, unsigned lane, uint32_t offset, uint32_t count) {
  if (count == 0 || count > kMaxCount)
    warp.fail("bad operand", concat("gives ", nameOf(warp, offset), " a count of ", count));
  Deed deed = warp.deed(maskOf(lane));
  shared.write({AccessKind::BarrierInit, deed, maskOf(lane)}, offset, kBarrierBytes);
  Barrier &barrier = barriers[offset];
  barrier.agent = agents.add();
  barrier.initialisation = deed;
  barrier.count = count;
}

void Mbarriers::fenceInitialisation(Warp &warp) {
  for (const auto &[offset, barrier] : barriers) {
    Mask lanes = barrier.initialisation.event.lanes & warp.active;
    if (barrier.initialisation.warp == &warp && lanes != 0)
      warp.clock.learn(lanes, {barrier.agent, 1});
  }
}

void Mbarriers::releaseInitialisation(const Warp &warp, Clock &clock) const {
  for (const auto &[offset, barrier] : barriers)
    if (warp.clock.known(kAllLanes, barrier.agent) > 0)
      clock.add({barrier.agent, 1});
}

Mbarriers::Barrier &Mbarriers::find(const Warp &warp, Mask lanes, uint32_t offset,
                                    bool needsFence) {
  if (closed.warp)
    warp.fail("early exit", concat("signals ", nameOf(warp, offset), ", which has exited"),
              {closed.remark("was the last to exit")});
  auto found = barriers.find(offset);
  if (found == barriers.end())
    warp.fail("uninitialised barrier",
              concat("uses ", nameOf(warp, offset), ", which nothing has initialised"));
  Barrier &barrier = found->second;
  if (warp.clock.known(lanes, barrier.agent) > 0)
    return barrier;
  bool ordered = warp.clock.follows(lanes, barrier.initialisation.event);
  if (needsFence || !ordered)
    warp.fail("uninitialised barrier",
              concat("uses ", nameOf(warp, offset), ", and nothing orders that after ",
                     ordered ? "a fence on " : "", "its initialisation"),
              {barrier.initialisation.remark("initialises it here")});
  return barrier;
}

/// The earliest phase that the barrier could be in, for all that `lanes` know.
uint32_t Mbarriers::knownPhase(const Warp &warp, Mask lanes, const Barrier &barrier) {
  return std::max<Time>(warp.clock.known(lanes, barrier.agent), 1) - 1;
}

void Mbarriers::completeIfDone(Barrier &barrier, uint32_t offset, const Warp &warp) {
  if (barrier.arrivals < barrier.count || barrier.landedBytes != barrier.expectedBytes)
    return;
  for (const Deed &wait : barrier.waits)
    if (!barrier.gathered.covers(wait.event))
      throw Fault{{wait.site, concat("lapped waiter: ", wait.warp->name(), " waits on ",
                                     nameOf(*wait.warp, offset), ", but phase ", barrier.phase,
                                     " can complete, and flip the parity back, before lane ",
                                     *Bits{barrier.gathered.missing(wait.event)}, " has looked")},
                  {warp.deed(warp.active).remark("completes that phase here")}};
  barrier.waits.clear();
  barrier.gathered.add(barrier.endOf(barrier.phase++));
  barrier.released = barrier.gathered;
  barrier.previousBytes = barrier.expectedBytes;
  barrier.arrivals = 0;
  barrier.expectedBytes = barrier.landedBytes = 0;
}

void Mbarriers::arrive(Warp &warp, unsigned lane, uint32_t offset, uint32_t expected) {
  Mask lanes = maskOf(lane);
  bool remote = warp.cta != cta;
  Barrier &barrier = find(warp, lanes, offset, remote);
  if (knownPhase(warp, lanes, barrier) < barrier.phase || barrier.arrivals == barrier.count) {
    checkByteCounts();
    warp.fail("stray arrival",
              concat("arrives on ", nameOf(warp, offset),
                     ", and nothing orders that after the end of phase ", barrier.phase - 1,
                     ", which has its ", barrier.count, " arrivals without this one"));
  }
  if (barrier.expectedBytes + expected > kMaxCount)
    warp.fail("wrong byte count", concat("expects ", expected, " bytes on ", nameOf(warp, offset),
                                         ", and a phase can count ", kMaxCount));
  if (expected != 0)
    barrier.lastExpect = warp.deed(lanes);
  if (remote)
    barrier.lastSignal = {warp.deed(lanes), barrier.phase};
  barrier.expectedBytes += expected;
  ++barrier.arrivals;
  warp.clock.release(lanes, barrier.gathered);
  completeIfDone(barrier, offset, warp);
}

void Mbarriers::include(const Warp &warp, unsigned lane, uint32_t offset, const Event &event) {
  find(warp, maskOf(lane), offset, /*needsFence=*/false).gathered.add(event);
}

Deed Mbarriers::landing(const Warp &warp, Mask lanes, uint32_t offset) {
  Barrier &barrier = find(warp, lanes, offset, /*needsFence=*/true);
  if (knownPhase(warp, lanes, barrier) < barrier.phase)
    warp.fail("wrong byte count",
              concat("sends bytes to ", nameOf(warp, offset),
                     ", and nothing orders that after the end of phase ", barrier.phase - 1,
                     ", which has its ", barrier.previousBytes, " bytes without these"));
  return {barrier.endOf(barrier.phase), warp.site, &warp};
}

void Mbarriers::land(const Warp &warp, Mask lanes, uint32_t offset, uint32_t bytes) {
  Barrier &barrier = barriers.at(offset);
  barrier.lastSignal = {warp.deed(lanes), barrier.phase};
  barrier.landedBytes += bytes;
  warp.clock.release(lanes, barrier.gathered);
  completeIfDone(barrier, offset, warp);
}

bool Mbarriers::isReady(const Warp &warp, Mask lanes, uint32_t offset, uint32_t parity) {
  Barrier &barrier = find(warp, lanes, offset, /*needsFence=*/false);
  if (parity > 1)
    warp.fail("bad operand", concat("waits for a parity of ", parity, ", which is not 0 or 1"));
  // A wait names only a parity, so it passes in any phase of the other one. It is safe only if it
  // could not have passed in an earlier phase.
  uint32_t known = knownPhase(warp, lanes, barrier);
  uint32_t meant = known % 2 == parity ? known + 1 : known;
  if (barrier.phase > meant)
    warp.fail("lapped waiter", concat("waits for parity ", parity, " on ", nameOf(warp, offset),
                                      ", which could pass in phase ", meant,
                                      ", but the barrier has gone on to phase ", barrier.phase));
  return barrier.phase == meant;
}

void Mbarriers::pass(Warp &warp, Mask lanes, uint32_t offset) {
  Barrier &barrier = barriers.at(offset);
  std::erase_if(barrier.waits, [&](const Deed &wait) {
    return wait.warp == &warp && (wait.event.lanes & ~lanes) == 0;
  });
  barrier.waits.push_back(warp.deed(lanes));
  warp.clock.acquire(lanes, barrier.released);
}

std::string Mbarriers::describeWait(uint32_t offset) const {
  const Barrier &barrier = barriers.at(offset);
  return concat("phase ", barrier.phase, " of the barrier at ", shared.describe(offset),
                ", which has ", barrier.arrivals, " of ", barrier.count, " arrivals and ",
                barrier.landedBytes, " of ", barrier.expectedBytes, " bytes");
}

void Mbarriers::checkByteCounts() const {
  for (const auto &[offset, barrier] : barriers) {
    if (barrier.arrivals < barrier.count)
      continue;
    const Deed &blamed = barrier.expectedBytes != 0 ? barrier.lastExpect : barrier.lastSignal.deed;
    throw Fault{
        {blamed.site, concat("wrong byte count: ", blamed.warp->name(), " leaves phase ",
                             barrier.phase, " of ", nameOf(*blamed.warp, offset), " expecting ",
                             barrier.expectedBytes, " bytes, but ", barrier.landedBytes, " land")},
        {}};
  }
}

void Mbarriers::close(const Deed &exit, const Clock &known) {
  checkByteCounts();
  for (const auto &[offset, barrier] : barriers) {
    const Signal &signal = barrier.lastSignal;
    if (signal.deed.warp && !known.covers(barrier.endOf(signal.phase)))
      throw Fault{
          {signal.deed.site, concat("early exit: ", signal.deed.warp->name(), " signals phase ",
                                    signal.phase, " of ", nameOf(*signal.deed.warp, offset),
                                    ", but that CTA can exit before the phase completes")},
          {exit.remark("is the last to exit")}};
  }
  closed = exit;
}

} // namespace octile::sim
