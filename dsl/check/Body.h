// Checks the body of a kernel: its `where` lines and its definitions.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"
#include "dsl/check/Functions.h"

namespace octile::dsl {

/// The definitions of `kernel`, which has its sizes and tensors. Throws SpecError.
Definitions checkBody(const syntax::Kernel &source, const Functions &functions, Algebra &algebra,
                      Kernel &kernel);

} // namespace octile::dsl
