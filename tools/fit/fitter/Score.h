// Judges a set of constants by some timings.

#pragma once

#include "tools/fit/fitter/Dataset.h"

namespace octile::fit {

/// The time of the schedule that the model would pick among those timed, over the best one's.
double regret(const Case &race, const lowering::MatmulConstants &constants);

struct Score {
  size_t shapes = 0;
  /// The mean of |log(predicted / timed)|.
  double error = 0;
  /// The geometric mean over the shapes, and the largest.
  double regret = 1;
  double worstRegret = 1;
};

/// Of one family, or with null of all.
Score score(std::span<const Case> cases, const lowering::MatmulConstants &constants,
            const Family *family = nullptr);

} // namespace octile::fit
