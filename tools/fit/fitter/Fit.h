// Fits the cost model's constants to timings.

#pragma once

#include "tools/fit/fitter/Dataset.h"
#include "tools/fit/fitter/Table.h"

namespace octile::fit {

struct FitOptions {
  /// How strongly each constant is held to its value in the table. It settles those of which the
  /// timings say little.
  double pull = 0.1;
  /// Penalties to hold at zero.
  std::vector<const Constant *> without;
  /// Whose column is fitted.
  CardKind kind = CardKind::H100;
};

/// Starts from the table's values, and stays within its bounds.
MatmulConstants fitConstants(std::span<const Case> cases, const FitOptions &options);

} // namespace octile::fit
