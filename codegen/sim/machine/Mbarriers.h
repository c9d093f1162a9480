// A CTA's mbarriers: their phases, arrival counts and byte counts.

#pragma once

#include "codegen/sim/machine/SharedMemory.h"

#include <map>

namespace octile::sim {

/// Barriers are named by their offset in shared memory. Each is an agent whose time is 1 once its
/// initialisation is fenced, and 1 more for each phase that has completed.
class Mbarriers {
public:
  Mbarriers(Agents &agents, SharedMemory &shared, int64_t cta)
      : agents(agents), shared(shared), cta(cta) {}

  /// The offset of the barrier at an address of this CTA.
  uint32_t locate(const Warp &warp, uint32_t address) const;

  void initialise(Warp &warp, unsigned lane, uint32_t offset, uint32_t count);
  /// Makes the barriers that the active lanes initialised usable by TMA and by other CTAs.
  void fenceInitialisation(Warp &warp);
  /// Adds to `clock` what `warp` knows of these barriers' initialisation, and nothing else.
  void releaseInitialisation(const Warp &warp, Clock &clock) const;

  /// Arrives once, after raising the phase's byte count by `expected`.
  void arrive(Warp &warp, unsigned lane, uint32_t offset, uint32_t expected);

  /// Makes the phase under way end after `event`, as a lane's arrival that waits for it does.
  void include(const Warp &warp, unsigned lane, uint32_t offset, const Event &event);

  /// The end of the phase in which bytes that `lanes` send now will count.
  Deed landing(const Warp &warp, Mask lanes, uint32_t offset);
  /// Counts those bytes.
  void land(const Warp &warp, Mask lanes, uint32_t offset, uint32_t bytes);

  bool isReady(const Warp &warp, Mask lanes, uint32_t offset, uint32_t parity);
  /// Ends a wait that is ready.
  void pass(Warp &warp, Mask lanes, uint32_t offset);

  /// What a wait on the barrier is held up by.
  std::string describeWait(uint32_t offset) const;
  /// Fails if a barrier has all its arrivals, but other bytes than it expects.
  void checkByteCounts() const;

  /// Ends the CTA's life. `known` is all that its threads knew when they exited.
  void close(const Deed &exit, const Clock &known);

private:
  /// An arrival from another CTA, or bytes from anywhere.
  struct Signal {
    Deed deed;
    uint32_t phase = 0;
  };

  struct Barrier {
    Event endOf(uint32_t ended) const { return {agent, ended + 2}; }

    Agent agent = 0;
    Deed initialisation;
    uint32_t count = 0;

    /// The phase under way, which is also the number that have completed.
    uint32_t phase = 0;
    uint32_t arrivals = 0;
    int64_t expectedBytes = 0;
    int64_t landedBytes = 0;
    int64_t previousBytes = 0;
    Deed lastExpect;

    /// What the arrivals so far have released, and what those of completed phases did.
    Clock gathered;
    Clock released;
    /// The waits that passed during this phase, and would have blocked during the next.
    std::vector<Deed> waits;
    Signal lastSignal;
  };

  Barrier &find(const Warp &warp, Mask lanes, uint32_t offset, bool needsFence);
  static uint32_t knownPhase(const Warp &warp, Mask lanes, const Barrier &barrier);
  std::string nameOf(const Warp &warp, uint32_t offset) const;
  void completeIfDone(Barrier &barrier, uint32_t offset, const Warp &warp);

  Agents &agents;
  SharedMemory &shared;
  int64_t cta;
  std::map<uint32_t, Barrier> barriers;
  /// The exit of the CTA's last warp, once it has happened.
  Deed closed;
};

} // namespace octile::sim
