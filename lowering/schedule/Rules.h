// Fills in the fields of a schedule that follow by rule from those that the search tries.

#pragma once

#include "lowering/Pipeline.h"
#include "lowering/schedule/Directives.h"

namespace octile::lowering {

/// Keeps to what `request` decides. The result may still have a fault.
void complete(Schedule &schedule, const Problem &problem, const Request &request,
              const Options &options);

/// Fills in the fields that no directive sets, for a schedule that has no fault.
void deriveResources(const Problem &problem, Schedule &schedule);

} // namespace octile::lowering
