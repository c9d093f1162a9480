// Carries a vector clock from the thread that raises a flag to the warp that takes it.

#include "codegen/sim/machine/Flags.h"

#include <algorithm>

namespace octile::sim {

void Flags::raise(const Warp &warp, unsigned lane, uint64_t address, uint32_t cluster) {
  Release release{cluster, {}, warp.deed(maskOf(lane)).remark("raises a flag that nobody takes")};
  warp.clock.release(maskOf(lane), release.known);
  if (auto [flag, isNew] = raised.try_emplace(address, std::move(release)); !isNew)
    warp.fail("race", "raises a flag that is already raised", {flag->second.remark});
}

bool Flags::take(Warp &warp, uint64_t address, Agents &agents) {
  auto flag = raised.extract(address);
  if (!flag)
    return false;
  Event acquisition{agents.add(), 1};
  warp.clock.learn(warp.active, acquisition);
  taken.emplace_back(std::move(flag.mapped()), acquisition);
  return true;
}

bool Flags::orders(uint32_t cluster, const Event &write, const Warp &warp) const {
  return std::ranges::any_of(taken, [&](const auto &entry) {
    const auto &[release, acquisition] = entry;
    return release.cluster == cluster && release.known.covers(write) &&
           warp.clock.follows(warp.active, acquisition);
  });
}

void Flags::checkLowered() const {
  if (raised.empty())
    return;
  const Remark &remark = raised.begin()->second.remark;
  throw Fault{{remark.site, "stale flag: " + remark.text}, {}};
}

} // namespace octile::sim
