#include "tools/fit/fitter/Score.h"

#include <cmath>

namespace octile::fit {

using lowering::MatmulConstants;

double regret(const Case &race, const MatmulConstants &constants) {
  return race.pick(constants).microseconds / race.best().microseconds;
}

Score score(std::span<const Case> cases, const MatmulConstants &constants, const Family *family) {
  Score result;
  double timings = 0, errors = 0, logRegrets = 0;
  for (const Case &race : cases) {
    if (family && race.shape.family != family)
      continue;
    ++result.shapes;
    double lost = regret(race, constants);
    logRegrets += std::log(lost);
    result.worstRegret = std::max(result.worstRegret, lost);
    timings += lowering::real(race.entries.size());
    for (const Case::Entry &entry : race.entries)
      errors += std::abs(std::log(race.predict(entry, constants) / entry.microseconds));
  }
  if (result.shapes > 0) {
    result.error = errors / timings;
    result.regret = std::exp(logRegrets / lowering::real(result.shapes));
  }
  return result;
}

} // namespace octile::fit
