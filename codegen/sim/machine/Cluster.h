// One cluster of a launch: its CTAs, their warps, and the seeded order in which those run.

#pragma once

#include "codegen/sim/machine/Copies.h"
#include "codegen/sim/machine/Mbarriers.h"
#include "codegen/sim/machine/TensorCore.h"
#include "codegen/sim/machine/ThreadBarrier.h"
#include "codegen/sim/machine/Tma.h"

#include <functional>
#include <random>

namespace octile::sim {

/// What the clusters of one launch have in common.
struct Grid {
  const Program &program;
  const runtime::Launch &launch;
  std::vector<runtime::ParameterValue> parameters;
  int64_t clusters;
  GlobalMemory &global;
  /// The lane that `elect.sync` picks. Nothing promises that it is the first.
  unsigned electedLane;
  std::mt19937_64 &random;
  /// Called now and then with the multiply-adds done since the last call. It may throw.
  std::function<void(int64_t)> heartbeat;
  /// Where to add the cycles that bank conflicts cost, or null.
  int64_t *bankConflicts;
};

/// An asynchronous op moves its data when it is issued, but the clocks count it as running until
/// something waits for it. So a race is found even if this interleaving would have hidden it.
class Cluster {
public:
  Cluster(const Grid &grid, int64_t number);

  /// Runs every warp to its exit, or throws the first Fault.
  void run();

private:
  struct Cta {
    Cta(const Grid &grid, Agents &agents, int64_t number, unsigned rank);

    SharedMemory shared;
    Mbarriers barriers;
    std::map<uint32_t, NamedBarrier> namedBarriers;
    /// What `set_registers` has given back, for each thread of one warp.
    int64_t spareRegisters = 0;
    unsigned liveWarps;
    Clock knownAtExit;
  };

  /// A warp with the hardware that works for it.
  struct Context {
    Context(Warp &warp, Cta &cta, Agents &agents, int64_t registers)
        : warp(warp), cta(cta), tensorCore(warp, cta.shared, agents), stores(warp, agents),
          copies(warp, agents), registers(registers) {}

    Warp &warp;
    Cta &cta;
    TensorCore tensorCore;
    StoreGroups stores;
    Copies copies;
    /// Of each thread.
    int64_t registers;
  };

  // Cluster.cpp: scheduling.
  bool advance(Context &context, unsigned steps);
  std::span<Context> warpgroupOf(const Warp &warp);
  const Warp *wgmmaLaggard(Context &context);
  void exit(Context &context);
  std::string describeWait(Context &context);
  [[noreturn]] void reportDeadlock();

  // Execute.cpp: instructions. Those that return a bool return false while they must wait.
  bool execute(Context &context);
  void readParameter(Warp &warp) const;
  bool setRegisters(Context &context);
  bool waitOnBarrier(Context &context);
  void arriveOnBarrier(Context &context);
  void arriveOnCluster(Warp &warp);
  Cta &peer(const Warp &warp, uint32_t rank);

  // Transfer.cpp: instructions that move data.
  void requireGridWait(const Warp &warp, std::string_view deed = "accesses global memory") const;
  void requireReadable(const Warp &warp, uint64_t address) const;
  void accessGlobal(Warp &warp);
  uint64_t flagAddress(const Warp &warp, unsigned lane) const;
  bool takeFlag(Warp &warp);
  static void loadShared(Context &context);
  static void storeShared(Context &context);
  static void loadMatrix(Context &context);
  /// Of the present instruction, whose shared addresses are the operand at `position`.
  void countConflicts(const Warp &warp, unsigned position) const;
  static void storeMatrix(Context &context);
  void storeRemote(Context &context);
  void copyAsync(Context &context);
  const runtime::TensorMap &mapOf(const Warp &warp, unsigned lane) const;
  void loadBox(Context &context, unsigned lane);
  void storeBox(Context &context, unsigned lane);

  const Grid &grid;
  Agents agents;
  /// The end of the stream's previous kernel.
  Event previousKernel{agents.add(), 1};
  std::deque<Cta> ctas;
  std::deque<Warp> warps;
  std::vector<Context> contexts;
  ClusterBarrier clusterBarrier{warps};
  int64_t multiplyAdds = 0;
};

} // namespace octile::sim
