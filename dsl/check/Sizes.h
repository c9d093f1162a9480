// Finds the sizes of a callee from the shapes of the tensors that it is given.

#pragma once

#include "dsl/check/Expander.h"
#include "dsl/check/Scope.h"

namespace octile::dsl {

/// A tensor as the callee declares it, and what the caller passes for it.
struct Passed {
  const syntax::Tensor *declared;
  const Symbol *actual;
  Location location;
};

/// Gives `callee` its sizes. Throws SpecError unless each shape is then provably the declared one.
void inferSizes(llvm::ArrayRef<Passed> tensors, Frame &callee, Algebra &algebra);

} // namespace octile::dsl
