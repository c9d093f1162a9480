// Checks the body of a kernel: its `where` lines, its definitions and its calls.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"
#include "dsl/check/Expander.h"

namespace octile::dsl {

/// The definitions of the instance `source`, and those of its callees. The graph's kernel has its
/// sizes and tensors. Throws SpecError.
Definitions checkBody(const syntax::Kernel &source, const Frame &frame, Algebra &algebra);

} // namespace octile::dsl
