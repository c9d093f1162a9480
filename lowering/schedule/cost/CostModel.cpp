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

/// Nothing has been timed on Ada. Its clock is the published one, its supply rates are guesses, and
/// the terms that describe TMA, WGMMA, dependent launch or an H200's power limit are left out.
static constexpr MatmulConstants adaConstants() {
  MatmulConstants ada;
  ada.cyclesPerMicrosecond = kAda.cyclesPerMicrosecond;
  ada.fillBytes = 64;
  ada.l2Bytes = 16;
  ada.fillShare = ada.bandwidthShare = 1;
  ada.tmaIssue = ada.scaleEntry = ada.savedByRoom = ada.turnLoss = ada.driftLoss = 0;
  ada.multiplyEnergy = ada.sharedCycleEnergy = ada.memoryByteEnergy = 0;
  return ada;
}

Estimate estimate(const Problem &problem, const Schedule &schedule, const Options &options) {
  static constexpr MatmulConstants kFitted;
  static constexpr MatmulConstants kAssumed = adaConstants();
  return problem.isMatmul() ? estimateMatmul(problem, schedule, options,
                                             schedule.target == &kHopper ? kFitted : kAssumed)
                            : estimateStream(problem, schedule, options);
}

} // namespace octile::lowering
