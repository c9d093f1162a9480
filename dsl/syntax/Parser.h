// Parses text into syntax trees, which refer to it. Each function throws SpecError.

#pragma once

#include "dsl/syntax/Syntax.h"

namespace octile::dsl {

syntax::File parse(llvm::StringRef source, unsigned file = 0);

/// A file of schedules, or else bare directives, which give one schedule with no name.
syntax::File parseSchedules(llvm::StringRef source, unsigned file);

syntax::Pipeline parsePipeline(llvm::StringRef source, unsigned file);
syntax::Setting parseSetting(llvm::StringRef source, unsigned file);

/// The refusal of `target = ...`, where the right-hand side is not the call of a kernel.
SpecError lacksSubscripts(syntax::Name target);

} // namespace octile::dsl
