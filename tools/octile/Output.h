// What the commands share for their output.

#pragma once

#include "tools/octile/Arguments.h"

namespace octile::cli {

/// Writes to standard output at once, so that it keeps its place among errors and progress.
void print(std::string_view text);

/// The same, ending in exactly one line break.
void printLine(std::string_view text);

/// Throws an Error if writing `path` would fail, or would destroy the spec or the inputs.
void requireOutputPath(const std::string &path, const Arguments &arguments);

} // namespace octile::cli
