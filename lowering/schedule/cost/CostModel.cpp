#include "lowering/schedule/cost/CostModel.h"

#include <cmath>

namespace octile::lowering {

double tilesAlong(const Axis &axis, int64_t extent) {
  if (!axis.cutEnd)
    return std::ceil(real(axis.typical) / real(extent));
  double total = 0;
  constexpr std::array kSpread = {0.74, 0.83, 0.91, 0.99, 1.08, 1.17, 1.26};
  for (double factor : kSpread)
    total += std::ceil(factor * real(axis.typical) / real(extent));
  return total / kSpread.size();
}

/// What Ada's table leaves out describes a feature that it lacks, and is zero.
static constexpr MatmulConstants adaConstants() {
  MatmulConstants ada;
#define OCTILE_PENALTY OCTILE_CONSTANT
#define OCTILE_CONSTANT(name, value, least, most, meaning) ada.name = 0;
#include "lowering/schedule/cost/MatmulConstants.def"
#undef OCTILE_CONSTANT
#define OCTILE_CONSTANT(name, value, least, most, meaning) ada.name = value;
#include "lowering/schedule/cost/AdaConstants.def"
#undef OCTILE_CONSTANT
#undef OCTILE_PENALTY
  return ada;
}

const MatmulConstants &constantsOf(const Target &target) {
  static constexpr MatmulConstants kOfHopper;
  static constexpr MatmulConstants kOfAda = adaConstants();
  return &target == &kHopper ? kOfHopper : kOfAda;
}

Estimate estimate(const Problem &problem, const Schedule &schedule, const Options &options) {
  return problem.isMatmul()
             ? estimateMatmul(problem, schedule, options, constantsOf(*schedule.target))
             : estimateStream(problem, schedule, options);
}

} // namespace octile::lowering
