// A warp: where it is in the program, its registers, and what it knows of the other warps.

#pragma once

#include "codegen/sim/machine/Clock.h"
#include "codegen/sim/machine/Fault.h"

#include <span>
#include <string_view>

namespace octile::sim {

constexpr unsigned kWarpsPerGroup = 4;

struct Warp;

/// An event, with the warp and the instruction that caused it.
struct Deed {
  Event event;
  Site site = 0;
  const Warp *warp = nullptr;

  /// A sentence about it, with the warp for its subject.
  Remark remark(std::string_view predicate) const;
};

struct Warp {
  Warp(const Program &program, Agents &agents, int64_t cta, unsigned rank, unsigned index)
      : program(program), cta(cta), rank(rank), index(index), registers(program), clock(agents) {}

  const Instruction &instruction() const { return program.instructions[site]; }
  const Lanes<uint32_t> &operand(unsigned position) const {
    return registers.narrow[instruction().operands[position]];
  }
  Lanes<uint32_t> &result() { return registers.narrow[instruction().result]; }
  /// The instruction's variadic operands or results.
  std::span<const Register> list() const {
    return std::span(program.lists).subspan(instruction().listBegin, instruction().listSize);
  }

  /// The present instruction, as `lanes` execute it.
  Deed deed(Mask lanes) const { return {clock.present(lanes), site, this}; }

  /// Such as "warp 5 (consumer) of CTA 1".
  std::string name() const;

  /// Ends the simulation with "`problem`: <this warp> `predicate`", at the present instruction.
  [[noreturn]] void fail(std::string_view problem, std::string_view predicate,
                         std::vector<Remark> notes = {}) const;

  /// Fails unless all 32 lanes execute the present instruction, which PTX calls `what`.
  void requireAllLanes(std::string_view what) const;

  /// Records a `fence.proxy.async` in the active lanes.
  void fenceProxy() { proxyFences.push_back(clock.present(active)); }
  /// The first proxy fence after `write`, which one lane of this warp made; or null.
  const Event *proxyFenceAfter(const Event &write) const;

  const Program &program;
  /// The CTA's number in the grid and in its cluster, and the warp's number in the CTA.
  int64_t cta;
  unsigned rank;
  unsigned index;
  std::string_view role;

  Site site = 0;
  Mask active = kAllLanes;
  std::vector<Mask> savedMasks;
  bool exited = false;

  Registers registers;
  WarpClock clock;
  std::vector<Event> proxyFences;
};

/// Calls `visit(lanes, first)` for each set of active lanes that agree on all of `values`.
template <typename Visit, typename... Values>
void forEachDistinct(Mask active, Visit visit, const Values &...values) {
  while (active) {
    unsigned first = *Bits{active};
    Mask lanes = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      lanes |= ((values[lane] ^ values[first]) | ...) == 0 ? maskOf(lane) : 0;
    visit(lanes & active, first);
    active &= ~lanes;
  }
}

} // namespace octile::sim
