// A warp's registers, each an array with one element for each lane.

#pragma once

#include "codegen/sim/machine/Program.h"

#include <array>
#include <bit>
#include <vector>

namespace octile::sim {

constexpr unsigned kLanes = 32;

/// A set of lanes, one bit each.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

constexpr Mask maskOf(unsigned lane) { return Mask{1} << lane; }

/// Makes the set bits of a mask a range: `for (unsigned lane : Bits{mask})`.
struct Bits {
  uint32_t rest;

  Bits begin() const { return *this; }
  static Bits end() { return {0}; }
  bool operator==(const Bits &) const = default;
  unsigned operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
};

template <typename T>
struct alignas(32) Lanes : std::array<T, kLanes> {};

struct Registers {
  explicit Registers(const Program &program)
      : narrow(program.narrowRegisters), wide(program.wideRegisters) {}

  template <typename T>
  Lanes<T> &get(Register place) {
    if constexpr (sizeof(T) == 8)
      return wide[place];
    else
      return narrow[place];
  }

  /// The lanes in which an i1 holds.
  Mask holds(Register condition) const {
    Mask mask = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      mask |= narrow[condition][lane] & maskOf(lane);
    return mask;
  }

  std::vector<Lanes<uint32_t>> narrow;
  std::vector<Lanes<uint64_t>> wide;
};

} // namespace octile::sim
