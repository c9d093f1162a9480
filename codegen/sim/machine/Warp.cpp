// How a warp is named in reports, and its record of proxy fences.

#include "codegen/sim/machine/Warp.h"

#include <algorithm>

namespace octile::sim {

Remark Deed::remark(std::string_view predicate) const {
  return {site, concat(warp->name(), " ", predicate)};
}

std::string Warp::name() const {
  return concat("warp ", index, role.empty() ? "" : concat(" (", role, ")"), " of CTA ", cta);
}

void Warp::fail(std::string_view problem, std::string_view predicate,
                std::vector<Remark> notes) const {
  throw Fault{{site, concat(problem, ": ", name(), " ", predicate)}, std::move(notes)};
}

void Warp::requireAllLanes(std::string_view what) const {
  if (active != kAllLanes)
    fail("divergence", concat("reaches ", what, " with ", std::popcount(active),
                              " of its lanes, but all 32 must execute it"));
}

const Event *Warp::proxyFenceAfter(const Event &write) const {
  auto later = std::ranges::upper_bound(proxyFences, write.time, {}, &Event::time);
  auto fence = std::find_if(later, proxyFences.end(),
                            [&](const Event &event) { return (event.lanes & write.lanes) != 0; });
  return fence == proxyFences.end() ? nullptr : &*fence;
}

} // namespace octile::sim
