// Predicts how long a launch takes under a schedule.

#pragma once

#include "lowering/schedule/Problem.h"
#include "lowering/schedule/Schedule.h"
#include "lowering/schedule/cost/MatmulConstants.h"
#include "lowering/target/Options.h"

namespace octile::lowering {

/// Times are in microseconds, at the problem's typical sizes.
struct Estimate {
  double tiles = 0;
  /// The number of tiles, divided by the number that the device works on at once.
  double waves = 0;
  /// What no schedule can beat: the arithmetic at the tensor cores' rate, and each byte moved once.
  double arithmeticBound = 0;
  double memoryBound = 0;
  double time = 0;
};

Estimate estimate(const Problem &problem, const Schedule &schedule, const Options &options);

// The parts of the model.

Estimate estimateMatmul(const Problem &problem, const Schedule &schedule, const Options &options,
                        const MatmulConstants &constants);

/// What a launch without a matmul takes however little it does.
constexpr double kStreamLatency = 2;

Estimate estimateStream(const Problem &problem, const Schedule &schedule, const Options &options);

/// The tiles along an axis. Ranges that the device decides are taken to vary by 30%.
double tilesAlong(const Axis &axis, int64_t extent);

double real(std::integral auto value) { return static_cast<double>(value); }

} // namespace octile::lowering
