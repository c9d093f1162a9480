// The tensor memory accelerator: copies of boxes, and the groups that stores complete in.

#pragma once

#include "codegen/sim/machine/GlobalMemory.h"

namespace octile::sim {

/// A box of a tensor, at the coordinates that one lane gives the present instruction.
class Box {
public:
  /// TMA needs shared addresses that are multiples of this.
  static constexpr uint32_t kAlignment = 128;

  Box(const Warp &warp, unsigned lane, const runtime::TensorMap &map, GlobalMemory &global);

  /// Of the whole box, whatever part of it lies outside the tensor.
  uint32_t bytes() const { return rows * rowBytes; }

  /// `shared` points at the box's place in shared memory, which has the given offset.
  void load(std::byte *shared, uint32_t offset) const;
  void store(const std::byte *shared, uint32_t offset, bool add) const;

private:
  template <typename Visit>
  void forEachRow(Visit visit) const;

  const Warp &warp;
  const runtime::TensorMap &map;
  GlobalMemory &global;
  std::array<int64_t, runtime::kMaxMapRank> origin{};
  uint32_t rows = 1;
  uint32_t rowBytes;
};

/// The bulk async-groups of each thread of a warp.
class StoreGroups {
public:
  StoreGroups(Warp &warp, Agents &agents) : warp(warp), agents(agents) {}

  /// Adds a store to the lane's open group, and returns the end of that group.
  Deed issue(unsigned lane);
  void commit();
  void wait(int64_t pending);

  /// Fails if a store may still be reading shared memory.
  void checkIdle() const;

private:
  struct Thread {
    Time committed = 0;
    Time finished = 0;
    Deed lastIssued;
  };

  Warp &warp;
  Agents &agents;
  std::array<Thread, kLanes> threads;
};

} // namespace octile::sim
