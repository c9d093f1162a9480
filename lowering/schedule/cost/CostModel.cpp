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

Estimate estimate(const Problem &problem, const Schedule &schedule, const Options &options) {
  const MatmulConstants &constants = constantsOf(kindOf(*schedule.target, options.bandwidth));
  return problem.isMatmul() ? estimateMatmul(problem, schedule, options, constants)
                            : estimateStream(problem, schedule, options);
}

} // namespace octile::lowering
