// Interleaves a cluster's warps, and reports a deadlock when none of them can move.

#include "codegen/sim/machine/Cluster.h"

#include "codegen/sim/machine/Arithmetic.h"

#include <algorithm>
#include <utility>

namespace octile::sim {

constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMostRegisters = 256;
constexpr int64_t kRegisterStep = 8;
constexpr unsigned kTurnsPerHeartbeat = 4096;

Cluster::Cta::Cta(const Grid &grid, Agents &agents, int64_t number, unsigned rank)
    : shared(grid.program, number, rank, grid.launch.sharedBytes), barriers(agents, shared, number),
      liveWarps(grid.launch.threads / kLanes) {}

Cluster::Cluster(const Grid &grid, int64_t number) : grid(grid) {
  const runtime::Launch &launch = grid.launch;
  int64_t share = kRegistersPerSm / launch.threads / launch.occupancy;
  int64_t registers = std::min(share / kRegisterStep * kRegisterStep, kMostRegisters);
  contexts.reserve(launch.cluster * launch.threads / kLanes);
  for (int rank = 0; rank < launch.cluster; ++rank) {
    int64_t ctaNumber = number * launch.cluster + rank;
    Cta &cta = ctas.emplace_back(grid, agents, ctaNumber, rank);
    for (unsigned index = 0; index < cta.liveWarps; ++index)
      contexts.emplace_back(warps.emplace_back(grid.program, agents, ctaNumber, rank, index), cta,
                            agents, registers);
  }
}

void Cluster::run() {
  std::vector<Context *> ready;
  std::vector<Context *> blocked;
  for (Context &context : contexts)
    ready.push_back(&context);

  for (unsigned turn = 1; !ready.empty(); ++turn) {
    std::swap(ready[grid.random() % ready.size()], ready.back());
    Context *context = ready.back();
    ready.pop_back();
    // A turn lasts from one instruction to hundreds, so that warps run both in lockstep and far
    // ahead of each other.
    bool moved = advance(*context, 1U << grid.random() % 9);
    if (moved) {
      ready.insert(ready.end(), blocked.begin(), blocked.end());
      blocked.clear();
    }
    if (!context->warp.exited)
      (moved ? ready : blocked).push_back(context);
    if (turn % kTurnsPerHeartbeat == 0)
      grid.heartbeat(std::exchange(multiplyAdds, 0));
  }
  if (!blocked.empty())
    reportDeadlock();
  grid.heartbeat(multiplyAdds);
}

/// Runs a warp for some instructions, arithmetic aside, and returns whether it got anywhere.
bool Cluster::advance(Context &context, unsigned steps) {
  Warp &warp = context.warp;
  const Instruction *code = grid.program.instructions.data();
  bool moved = false;
  for (; steps > 0 && !warp.exited; --steps) {
    warp.site = runArithmetic(code + warp.site, warp.registers, warp.active) - code;
    warp.clock.tick();
    if (!execute(context))
      break;
    ++warp.site;
    moved = true;
  }
  return moved;
}

std::span<Cluster::Context> Cluster::warpgroupOf(const Warp &warp) {
  size_t perCta = contexts.size() / ctas.size();
  size_t first = size_t{warp.index} / kWarpsPerGroup * kWarpsPerGroup;
  return std::span(contexts).subspan(warp.rank * perCta + first,
                                     std::min<size_t>(kWarpsPerGroup, perCta - first));
}

/// A warp of the same warpgroup that has yet to commit a group that this one waits for.
const Warp *Cluster::wgmmaLaggard(Context &context) {
  std::span<Context> group = warpgroupOf(context.warp);
  if (group.size() != kWarpsPerGroup)
    context.warp.fail("divergence", "waits for a wgmma, but is not part of a whole warpgroup");
  for (Context &member : group)
    if (member.tensorCore.committedGroups() < context.tensorCore.awaitedGroups())
      return &member.warp;
  return nullptr;
}

void Cluster::exit(Context &context) {
  Warp &warp = context.warp;
  context.tensorCore.checkIdle();
  context.stores.checkIdle();
  context.copies.checkIdle();
  for (Context &member : warpgroupOf(warp)) {
    bool sameWgmmas = member.tensorCore.history() == context.tensorCore.history();
    if (member.warp.exited && (!sameWgmmas || member.registers != context.registers))
      warp.fail("divergence", concat("has not run the same ", sameWgmmas ? "setmaxnreg" : "wgmmas",
                                     " as ", member.warp.name(), ", which is in its warpgroup"));
  }
  warp.exited = true;
  warp.clock.release(kAllLanes, context.cta.knownAtExit);
  if (--context.cta.liveWarps == 0)
    context.cta.barriers.close(warp.deed(kAllLanes), context.cta.knownAtExit);
}

std::string Cluster::describeWait(Context &context) {
  Warp &warp = context.warp;
  Cta &cta = context.cta;
  const Instruction &op = warp.instruction();
  switch (op.opcode) {
  case Opcode::BarrierWait:
    return cta.barriers.describeWait(
        cta.barriers.locate(warp, warp.operand(0)[*Bits{warp.active}]));
  case Opcode::SyncThreads:
    return concat("named barrier ", op.index, ", ", cta.namedBarriers.at(op.index).describeWait());
  case Opcode::ClusterWait:
    return clusterBarrier.describeWait(warp);
  case Opcode::FlagTake:
    return grid.global.describeFlag(warp, flagAddress(warp, 0)) +
           ", which no cluster up to its own has raised";
  case Opcode::WgmmaWait:
    return concat("a group of wgmmas that ", wgmmaLaggard(context)->name(), " has not committed");
  default:
    return concat(op.immediate - context.registers, " more registers for each thread, and ",
                  cta.spareRegisters, " have been given back");
  }
}

void Cluster::reportDeadlock() {
  for (Cta &cta : ctas)
    cta.barriers.checkByteCounts();

  // Neighbours that wait for the same thing share a remark.
  struct Waiters {
    const Warp *first;
    std::string what;
    unsigned others = 0;
  };
  std::vector<Waiters> all;
  for (Context &context : contexts) {
    const Warp &warp = context.warp;
    if (warp.exited)
      continue;
    std::string what = describeWait(context);
    if (!all.empty() && all.back().first->site == warp.site && all.back().first->cta == warp.cta &&
        all.back().what == what)
      ++all.back().others;
    else
      all.push_back({&warp, std::move(what)});
  }

  std::vector<Remark> remarks;
  remarks.reserve(all.size());
  for (const auto &[first, what, others] : all)
    remarks.push_back(first->deed(first->active)
                          .remark(others == 0 ? "waits for " + what
                                              : concat("and ", others, " more wait for ", what)));
  throw Fault{{remarks.front().site, "deadlock: " + remarks.front().text},
              {remarks.begin() + 1, remarks.end()}};
}

} // namespace octile::sim
