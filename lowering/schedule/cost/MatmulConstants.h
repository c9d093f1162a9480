// The constants of the matmul cost model as a value, so that the fitter can try others.

#pragma once

namespace octile::lowering {

struct Target;

/// A member for each entry of Hopper's table, which starts at that table's value.
struct MatmulConstants {
#define OCTILE_CONSTANT(name, value, least, most, meaning) double name = value;
#define OCTILE_PENALTY OCTILE_CONSTANT
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
  /// The cards that run sm_89 differ in their tensor cores' rate, so its table also has this.
  double tensorShare = 1;
};

/// As the target's table has them.
const MatmulConstants &constantsOf(const Target &target);

} // namespace octile::lowering
