// Draws the shapes to time.

#pragma once

#include "tools/fit/Shape.h"

#include <random>

namespace octile::fit {

using Random = std::mt19937_64;

/// One layer, of a real model or not, at up to `count` token counts. Those lie close together, so
/// that one kernel is a candidate at several. Successive rounds cover the family's whole range.
std::vector<Shape> drawLayer(const Family &family, size_t round, size_t count, Random &random);

double drawLogUniform(double least, double most, Random &random);

} // namespace octile::fit
