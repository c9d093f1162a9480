// The constants of the matmul cost model as a value, so that the fitter can try others.

#pragma once

namespace octile::lowering {

/// A member for each entry of the table, which starts at the table's value.
struct MatmulConstants {
#define OCTILE_CONSTANT(name, value, least, most, meaning) double name = value;
#define OCTILE_PENALTY OCTILE_CONSTANT
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_PENALTY
#undef OCTILE_CONSTANT
};

} // namespace octile::lowering
