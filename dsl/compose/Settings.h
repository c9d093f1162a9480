// What the settings in `kernel<...>` do to a kernel.

#pragma once

#include "dsl/compose/Functions.h"
#include "dsl/compose/Substitution.h"

namespace octile::dsl {

/// The input, output or local of that name, or null.
const syntax::Tensor *findTensor(const syntax::Kernel &kernel, llvm::StringRef name);

/// Gives `copier` a value for each parameter of `kernel`, and returns the settings of other names.
/// Of two settings of one name, the later counts.
syntax::Settings takeParameters(const syntax::Kernel &kernel, const syntax::Settings &settings,
                                const Functions &functions, Copier &copier);

/// A copy of `kernel`, which is not a pipeline, under `settings`. Its calls have no instances yet.
syntax::Kernel applySettings(const syntax::Kernel &kernel, const syntax::Settings &settings,
                             const Functions &functions, Copier copier);

} // namespace octile::dsl
