// Turns the text of a spec into its syntax tree.

#pragma once

#include "dsl/syntax/Syntax.h"

namespace octile::dsl {

/// `file` goes into each location. Throws SpecError.
syntax::File parse(llvm::StringRef source, unsigned file = 0);

} // namespace octile::dsl
