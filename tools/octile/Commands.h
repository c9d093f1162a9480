// The commands of `octile`. Each prints its result, or throws.

#pragma once

#include "tools/octile/Arguments.h"

namespace octile::cli {

void compile(const Arguments &arguments);
void explain(const Arguments &arguments);
void run(const Arguments &arguments);
void bench(const Arguments &arguments);
void tune(const Arguments &arguments);

/// Writes to standard output at once, so that it keeps its place among errors and progress.
void print(std::string_view text);

/// The same, ending in exactly one line break.
void printLine(std::string_view text);

/// Throws an Error if writing `path` would fail, or would destroy the spec or the inputs.
void requireOutputPath(const std::string &path, const Arguments &arguments);

} // namespace octile::cli
