// The flags in global memory through which one cluster passes its writes to another.

#pragma once

#include "codegen/sim/machine/Warp.h"

#include <map>

namespace octile::sim {

/// Clusters run one after another in the order of their numbers. A device guarantees no other order
/// of starting, so waiting for a flag that only a later cluster raises is a deadlock.
class Flags {
public:
  static constexpr size_t kBytes = 8;

  /// Forgets what the last cluster has taken.
  void beginCluster() { taken.clear(); }

  /// Releases all that `lane` has done and knows. `cluster` tells whose agents its clock counts.
  void raise(const Warp &warp, unsigned lane, uint64_t address, uint32_t cluster);
  /// Lowers the flag and acquires what it released, or returns false if it is not raised.
  bool take(Warp &warp, uint64_t address, Agents &agents);

  /// Whether a flag orders `write`, of another cluster, before the warp's present instruction.
  bool orders(uint32_t cluster, const Event &write, const Warp &warp) const;

  /// Throws a Fault if a flag is raised, since the next launch would take it for its own.
  void checkLowered() const;

private:
  struct Release {
    uint32_t cluster;
    Clock known;
    Remark remark;
  };

  std::map<uint64_t, Release> raised;
  /// What the present cluster has acquired, and when.
  std::vector<std::pair<Release, Event>> taken;
};

} // namespace octile::sim
