// Turns a kernel's name and its settings into an instance, which is what the checker takes.

#pragma once

#include "dsl/compose/Functions.h"

namespace octile::dsl {

/// The instance of `pipeline` under `settings`, with its calls' instances in it. A lone kernel
/// keeps its name and its schedules. Throws SpecError.
syntax::Kernel instantiate(const syntax::Pipeline &pipeline, const syntax::Settings &settings,
                           Modules &modules, const Functions &functions, Budget &budget);

} // namespace octile::dsl
