// Executes every instruction but arithmetic, or hands it to the unit that does.

#include "codegen/sim/machine/Cluster.h"
#include "codegen/sim/machine/WarpMma.h"

#include <numeric>
#include <tuple>

namespace octile::sim {
namespace {

constexpr uint32_t kNamedBarriers = 16;

/// Makes the instruction's target the next one. Every instruction ends by adding 1 to the site.
void jump(Warp &warp) { warp.site = warp.instruction().immediate - 1; }

/// Leaves `lanes` active, or jumps if there are none.
void branch(Warp &warp, Mask lanes) {
  warp.active = lanes;
  if (lanes == 0)
    jump(warp);
}

void checkStep(Warp &warp) {
  const Instruction &op = warp.instruction();
  for (unsigned lane : Bits{warp.active}) {
    int64_t step = op.wide ? static_cast<int64_t>(warp.registers.wide[op.operands[0]][lane])
                           : static_cast<int32_t>(warp.operand(0)[lane]);
    if (step <= 0)
      warp.fail("bad operand", concat("enters a loop whose step is ", step));
  }
}

void redux(Warp &warp, bool adds) {
  warp.requireAllLanes("redux.sync");
  const Lanes<uint32_t> &values = warp.operand(0);
  auto asSigned = [](uint32_t value) { return static_cast<int32_t>(value); };
  warp.result().fill(adds ? std::reduce(values.begin(), values.end())
                          : std::ranges::max(values, {}, asSigned));
}

void shuffle(Warp &warp, bool butterfly) {
  warp.requireAllLanes("shfl.sync");
  const Lanes<uint32_t> &values = warp.operand(0);
  const Lanes<uint32_t> &sources = warp.operand(1);
  Lanes<uint32_t> &result = warp.result();
  auto width = static_cast<unsigned>(warp.instruction().immediate);
  for (unsigned lane = 0; lane < kLanes; ++lane)
    result[lane] = values[lane / width * width + (sources[lane] ^ (butterfly ? lane : 0)) % width];
}

} // namespace

void Cluster::readParameter(Warp &warp) const {
  const Instruction &op = warp.instruction();
  const runtime::ParameterValue &value = grid.parameters[op.index];
  if (const auto *wide = std::get_if<int64_t>(&value))
    warp.registers.wide[op.result].fill(*wide);
  else if (const auto *narrow = std::get_if<int32_t>(&value))
    warp.result().fill(*narrow);
  else
    warp.result().fill(op.index);
}

bool Cluster::setRegisters(Context &context) {
  const Warp &warp = context.warp;
  int64_t count = warp.instruction().immediate;
  warp.requireAllLanes("setmaxnreg");
  if (count < 24 || count > 256 || count % 8 != 0)
    warp.fail("bad operand",
              concat("asks for ", count, " registers, not a multiple of 8 from 24 to 256"));
  int64_t more = count - context.registers;
  if (warp.instruction().flag ? more < 0 : more > 0)
    warp.fail("bad operand", concat(more < 0 ? "increases" : "decreases", " its ",
                                    context.registers, " registers to ", count));
  if (more > context.cta.spareRegisters)
    return false;
  context.cta.spareRegisters -= more;
  context.registers = count;
  return true;
}

Cluster::Cta &Cluster::peer(const Warp &warp, uint32_t rank) {
  if (rank >= ctas.size())
    warp.fail("out of bounds", concat("names rank ", rank, " in a cluster of ", ctas.size()));
  return ctas[rank];
}

bool Cluster::waitOnBarrier(Context &context) {
  Warp &warp = context.warp;
  Mbarriers &barriers = context.cta.barriers;
  const Lanes<uint32_t> &addresses = warp.operand(0);
  const Lanes<uint32_t> &parities = warp.operand(1);
  auto forEachWait = [&](auto visit) {
    forEachDistinct(
        warp.active,
        [&](Mask lanes, unsigned first) {
          visit(lanes, barriers.locate(warp, addresses[first]), parities[first]);
        },
        addresses, parities);
  };
  bool ready = true;
  forEachWait([&](Mask lanes, uint32_t offset, uint32_t parity) {
    ready &= barriers.isReady(warp, lanes, offset, parity);
  });
  if (ready)
    forEachWait([&](Mask lanes, uint32_t offset, uint32_t) { barriers.pass(warp, lanes, offset); });
  return ready;
}

void Cluster::arriveOnBarrier(Context &context) {
  Warp &warp = context.warp;
  const Instruction &op = warp.instruction();
  for (unsigned lane : Bits{warp.active}) {
    uint32_t offset = context.cta.barriers.locate(warp, warp.operand(0)[lane]);
    if (op.opcode == Opcode::CopyArrive)
      context.cta.barriers.include(warp, lane, offset, context.copies.endOfAll(maskOf(lane)));
    if (op.opcode == Opcode::BarrierArriveRemote)
      peer(warp, warp.operand(1)[lane]).barriers.arrive(warp, lane, offset, 0);
    else
      context.cta.barriers.arrive(warp, lane, offset, op.flag ? warp.operand(1)[lane] : 0);
  }
}

/// The arrival is relaxed, so it orders only what a `barrier_init` fence has released.
void Cluster::arriveOnCluster(Warp &warp) {
  warp.requireAllLanes("barrier.cluster.arrive");
  warp.clock.converge();
  Clock &released = clusterBarrier.arrive(warp);
  for (const Cta &cta : ctas)
    cta.barriers.releaseInitialisation(warp, released);
}

bool Cluster::execute(Context &context) {
  Warp &warp = context.warp;
  Cta &cta = context.cta;
  const Instruction &op = warp.instruction();
  switch (op.opcode) {
  case Opcode::SaveMask:
    warp.savedMasks.push_back(warp.active);
    break;
  case Opcode::RestoreMask:
    warp.active = warp.savedMasks.back();
    warp.savedMasks.pop_back();
    break;
  case Opcode::Branch:
    branch(warp, warp.active & warp.registers.holds(op.operands[0]));
    break;
  case Opcode::BranchElse:
    branch(warp, warp.savedMasks.back() & ~warp.registers.holds(op.operands[0]));
    break;
  case Opcode::Jump:
    jump(warp);
    break;
  case Opcode::CheckStep:
    checkStep(warp);
    break;
  case Opcode::Exit:
    exit(context);
    break;

  case Opcode::Parameter:
    readParameter(warp);
    break;
  case Opcode::Thread:
    std::iota(warp.result().begin(), warp.result().end(), warp.index * kLanes);
    break;
  case Opcode::Cta:
    warp.result().fill(warp.cta);
    break;
  case Opcode::Ctas:
    warp.result().fill(grid.clusters * ctas.size());
    break;
  case Opcode::Rank:
    warp.result().fill(warp.rank);
    break;
  case Opcode::Role:
    warp.role = grid.program.roles[op.index];
    break;
  case Opcode::Alloc:
    warp.result().fill(cta.shared.addressOf(grid.program.buffers[op.index]));
    break;
  case Opcode::SetRegisters:
    return setRegisters(context);
  case Opcode::Elect:
    warp.requireAllLanes("elect.sync");
    warp.result().fill(0);
    warp.result()[grid.electedLane] = kTrue;
    break;
  case Opcode::ShuffleIndex:
  case Opcode::ShuffleButterfly:
    shuffle(warp, op.opcode == Opcode::ShuffleButterfly);
    break;
  case Opcode::ReduxSum:
  case Opcode::ReduxMax:
    redux(warp, op.opcode == Opcode::ReduxSum);
    break;
  case Opcode::VoteAll:
    warp.requireAllLanes("vote.sync");
    warp.result().fill(warp.registers.holds(op.operands[0]) == kAllLanes ? kTrue : 0);
    break;

  case Opcode::LoadGlobal:
  case Opcode::StoreGlobal:
  case Opcode::AddGlobal:
    accessGlobal(warp);
    break;
  case Opcode::Assert:
    if ((warp.active & ~warp.registers.holds(op.operands[0])) != 0)
      warp.fail("trap", concat("finds that ", grid.program.messages[op.index]));
    break;
  case Opcode::LoadShared:
    countConflicts(warp, 0);
    loadShared(context);
    break;
  case Opcode::StoreShared:
    countConflicts(warp, 0);
    storeShared(context);
    break;
  case Opcode::LoadMatrix:
    countConflicts(warp, 0);
    loadMatrix(context);
    break;
  case Opcode::StoreMatrix:
    storeMatrix(context);
    break;
  case Opcode::StoreRemote:
    storeRemote(context);
    break;

  case Opcode::SyncWarp:
    warp.requireAllLanes("bar.warp.sync");
    warp.clock.converge();
    break;
  case Opcode::SyncThreads:
    if (op.index >= kNamedBarriers)
      warp.fail("bad operand",
                concat("names barrier ", op.index, ", and a CTA has ", kNamedBarriers));
    return cta.namedBarriers.try_emplace(op.index, agents).first->second.sync(warp, op.immediate);
  case Opcode::ClusterArrive:
    arriveOnCluster(warp);
    break;
  case Opcode::ClusterWait:
    warp.requireAllLanes("barrier.cluster.wait");
    return clusterBarrier.wait(warp);
  case Opcode::FenceAsyncProxy:
    warp.fenceProxy();
    for (const Context &other : contexts)
      if (&other.cta == &cta)
        other.copies.fence(warp);
    break;
  case Opcode::FenceBarrierInit:
    cta.barriers.fenceInitialisation(warp);
    break;
  case Opcode::BarrierInit:
    for (unsigned lane : Bits{warp.active})
      cta.barriers.initialise(warp, lane, cta.barriers.locate(warp, warp.operand(0)[lane]),
                              op.immediate);
    break;
  case Opcode::BarrierArrive:
  case Opcode::BarrierArriveRemote:
    arriveOnBarrier(context);
    break;
  case Opcode::BarrierWait:
    return waitOnBarrier(context);
  case Opcode::FlagRaise:
    for (unsigned lane : Bits{warp.active})
      grid.global.raiseFlag(warp, lane, flagAddress(warp, lane));
    break;
  case Opcode::FlagTake:
    return takeFlag(warp);
  case Opcode::GridWait:
    warp.clock.learn(warp.active, previousKernel);
    break;
  case Opcode::GridRelease:
    // The next launch takes it that all before this one have ended.
    requireGridWait(warp, "lets the next kernel start");
    break;

  case Opcode::CopyAsync:
    countConflicts(warp, 1);
    copyAsync(context);
    break;
  case Opcode::CopyArrive:
    arriveOnBarrier(context);
    break;
  case Opcode::CopyWait:
    context.copies.wait();
    break;

  case Opcode::TmaLoad:
    for (unsigned lane : Bits{warp.active})
      loadBox(context, lane);
    break;
  case Opcode::TmaStore:
    for (unsigned lane : Bits{warp.active})
      storeBox(context, lane);
    break;
  case Opcode::TmaCommit:
    context.stores.commit();
    break;
  case Opcode::TmaWait:
    context.stores.wait(op.immediate);
    break;
  case Opcode::TmaPrefetch:
    // Nothing moves, but the coordinates must still be legal.
    for (unsigned lane : Bits{warp.active})
      std::ignore = Box(warp, lane, mapOf(warp, lane), grid.global);
    break;

  case Opcode::WgmmaSeed:
    context.tensorCore.seed();
    break;
  case Opcode::WgmmaFence:
    context.tensorCore.fence();
    break;
  case Opcode::Wgmma:
    multiplyAdds += context.tensorCore.multiply();
    break;
  case Opcode::WgmmaCommit:
    context.tensorCore.commit();
    break;
  case Opcode::WgmmaWait:
    if (wgmmaLaggard(context))
      return false;
    context.tensorCore.wait();
    break;
  case Opcode::WgmmaRead:
    context.tensorCore.read();
    break;

  case Opcode::Mma:
    multiplyAdds += multiplyInWarp(warp);
    break;
  default:
    // The only arithmetic that runArithmetic leaves.
    warp.fail("bad operand", "divides an integer by zero");
  }
  return true;
}

} // namespace octile::sim
