// Fills in the fields of a schedule that follow by rule from those that the search tries.

#pragma once

#include "lowering/schedule/Directives.h"
#include "lowering/target/Options.h"

namespace octile::lowering {

/// Whether each of a tile's columns has a scale of its own, as in a weight gradient.
bool hasColumnScales(const Problem &problem);

/// Keeps to what `overrides` decides. The result may still have a fault.
void complete(Schedule &schedule, const Problem &problem, const Overrides &overrides,
              const Options &options);

/// Makes a complete schedule suit the largest of the problems that it serves.
void widen(Schedule &schedule, const Problem &largest, const Overrides &overrides,
           const Options &options);

/// Fills in the fields that no directive sets, for a schedule that has no fault.
void deriveResources(const Problem &problem, Schedule &schedule);

} // namespace octile::lowering
