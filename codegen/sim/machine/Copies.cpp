// Gives each cp.async an end, which only a wait or an arrival on a barrier makes known.

#include "codegen/sim/machine/Copies.h"

namespace octile::sim {

Event Copies::endOfAll(Mask lanes) {
  if (!first)
    first = agents.add(2 * kLanes);
  return {*first, warp.clock.present(lanes).time, lanes};
}

Deed Copies::issue(unsigned lane) {
  running |= maskOf(lane);
  lastIssued = {endOfAll(maskOf(lane)), warp.site, &warp};
  return lastIssued;
}

void Copies::wait() {
  for (unsigned lane : Bits{warp.active})
    warp.clock.learn(maskOf(lane), endOfAll(maskOf(lane)));
  running &= ~warp.active;
}

void Copies::fence(Warp &fencing) const {
  for (unsigned lane = 0; first && lane < kLanes; ++lane)
    fencing.clock.learn(
        fencing.active,
        fenced({*first, fencing.clock.known(fencing.active, *first + lane), maskOf(lane)}));
}

void Copies::checkIdle() const {
  if (running != 0)
    warp.fail("early exit", "exits while a cp.async may still write shared memory",
              {lastIssued.remark("starts it here")});
}

} // namespace octile::sim
