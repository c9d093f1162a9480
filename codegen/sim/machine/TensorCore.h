// A warp's quarter of each wgmma: 16 rows of the product, and the state of its accumulators.

#pragma once

#include "codegen/sim/machine/SharedMemory.h"

namespace octile::sim {

/// Each method executes the warp's present instruction. A register that holds a pending value has
/// the number of its accumulator in lane 0, and that accumulator's version in lane 1.
class TensorCore {
public:
  static constexpr unsigned kRows = 16;

  TensorCore(Warp &warp, SharedMemory &shared, Agents &agents);

  void seed();
  void fence();
  /// Returns the number of multiply-adds.
  int64_t multiply();
  void commit();
  /// The groups that the present `wgmma_wait` needs each warp of the warpgroup to have committed.
  Time awaitedGroups() const;
  void wait();
  void read();

  /// Fails if a wgmma may still be running.
  void checkIdle() const;

  Time committedGroups() const { return committed; }
  /// A digest of the wgmmas so far, on which the warps of a warpgroup must agree.
  uint64_t history() const { return digest; }

private:
  struct Accumulator {
    /// Column after column.
    std::vector<float> values;
    uint32_t version = 0;
    /// The wgmma that wrote it last; its event is its group.
    Deed writer;
    /// When the threads last read or wrote its registers.
    Time touched = 0;
  };

  void converge(std::string_view what);
  Accumulator &pending(unsigned position);
  void define(Accumulator &accumulator);
  void fetch(const SharedAccess &access, unsigned position, unsigned firstRow, unsigned rows,
             std::byte *out);

  Warp &warp;
  SharedMemory &shared;
  Agent agent;
  std::vector<Accumulator> accumulators;
  Time fenced = 0;
  Time committed = 0;
  Time finished = 0;
  Deed lastIssued;
  uint64_t digest = 0;
};

} // namespace octile::sim
