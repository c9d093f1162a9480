// The commands of `octile`. Each prints its result, or throws.

#pragma once

#include "tools/octile/Arguments.h"

namespace octile::cli {

void compile(const Arguments &arguments);
void explain(const Arguments &arguments);
void check(const Arguments &arguments);
void run(const Arguments &arguments);
void bench(const Arguments &arguments);
void tune(const Arguments &arguments);

} // namespace octile::cli
