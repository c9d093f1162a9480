// The tables that octile-fit prints.

#pragma once

#include "tools/fit/fitter/Fit.h"

namespace octile::fit {

/// Error and regret by family, on the fitted and the held-out shapes.
void printScores(llvm::raw_ostream &out, const Dataset &data, const MatmulConstants &constants);

/// The shapes of the largest regret, with the model's pick and the best schedule.
void printWorst(llvm::raw_ostream &out, const Dataset &data, const MatmulConstants &constants,
                size_t count);

/// The constants that differ from the table's.
void printChanges(llvm::raw_ostream &out, CardKind kind, const MatmulConstants &constants);

/// Fits once with all the penalties, and again without each in turn.
void printAblation(llvm::raw_ostream &out, const Dataset &data, const FitOptions &options);

} // namespace octile::fit
