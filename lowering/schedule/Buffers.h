// The buffers that a schedule needs in shared memory.

#pragma once

#include "lowering/dialects/tile/Tile.h"
#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"

namespace octile::lowering {

/// The extent up to which `async` lets a tile start on any row.
constexpr int64_t kNarrowTile = 32;

/// What the start of an axis's range is rounded down to, where a condition cuts it.
int64_t startAlignment(const Problem &problem, const Schedule &schedule, unsigned axis);

/// The buffer that holds one k-block of a scale. Tiles that straddle its blocks get finer entries.
tile::ScalesType scalesType(const Problem &problem, const Schedule &schedule, ScaleGrains grains);

/// The slots of the table in which a tile finds its group, a power of two. If there are more groups
/// than that, several share a slot. The table has a word for each slot, and one for each warp.
int64_t tableSlots(std::optional<int64_t> groups, int64_t warps);

/// The stages of a short sum's own ring, given its length if that is fixed.
int64_t shortSumStages(std::optional<int64_t> length);

/// The bytes of one stage of the K loop's ring.
int64_t stageBytes(const Problem &problem, const Schedule &schedule);
/// All shared bytes but those for staging outputs, which take what is left.
int64_t sharedBytes(const Problem &problem, const Schedule &schedule);

} // namespace octile::lowering
