// Turns the text of a spec into its syntax tree.

#pragma once

#include "dsl/syntax/Syntax.h"

namespace octile::dsl {

/// Throws SpecError.
syntax::File parse(llvm::StringRef source);

} // namespace octile::dsl
