// Checks the syntax tree of a spec, and gives its kernels.

#pragma once

#include "dsl/syntax/Syntax.h"

namespace octile::dsl {

/// Throws SpecError.
std::vector<Kernel> checkFile(const syntax::File &file, const std::vector<std::string> &fileNames);

} // namespace octile::dsl
