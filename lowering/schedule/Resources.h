// What a schedule takes of an SM, and whether the hardware and the kernel allow it.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/tile/Tile.h"

namespace octile::lowering {

/// The most columns whose own scales are worth holding in registers while their product runs.
constexpr int64_t kMostEarlyColumns = 96;

/// What the start of an axis's range is rounded down to, where a condition cuts it.
int64_t startAlignment(const Problem &problem, const Schedule &schedule, unsigned axis);

/// The buffer that holds one step of a scale. Tiles that straddle its blocks get finer entries.
tile::ScalesType scalesType(const Problem &problem, const Schedule &schedule, ScaleGrains grains);

/// The layout of a tile that no matmul dictates, or null if there is none: `vectors` neighbours
/// share a thread, and `blocks` end on digits.
tile::LayoutAttr findLayout(mlir::MLIRContext *context, std::array<int64_t, 2> shape, int64_t warps,
                            std::array<int64_t, 2> vectors, std::array<int64_t, 2> blocks);
tile::LayoutAttr findLayout(const Problem &problem, const Schedule &schedule);

/// The bytes of one stage of the ring.
int64_t stageBytes(const Problem &problem, const Schedule &schedule);
/// All shared bytes but those for staging outputs, which take what is left.
int64_t sharedBytes(const Problem &problem, const Schedule &schedule);

/// The registers that a computing thread needs, and those that it can have.
int64_t registersNeeded(const Problem &problem, const Schedule &schedule);
int64_t registersAvailable(const Schedule &schedule);
/// Fills in the fields that follow from the others.
void deriveResources(const Problem &problem, Schedule &schedule);

/// Why a schedule cannot work.
struct Fault {
  /// How many checks it passed, and by how much it missed this one.
  int passed = 0;
  int64_t excess = 0;
  /// The fields that could mend it, the likeliest first.
  llvm::SmallVector<Field, 4> suspects;
  std::string message;
};

std::optional<Fault> findFault(const Problem &problem, const Schedule &schedule);

} // namespace octile::lowering
