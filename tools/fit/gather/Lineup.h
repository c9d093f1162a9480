// Chooses and compiles the schedules that race on each shape of a layer.

#pragma once

#include "tools/fit/gather/Compiler.h"
#include "tools/fit/gather/Draw.h"
#include "tools/fit/gather/Workers.h"

namespace octile::fit {

struct Lineup {
  Shape shape;
  std::vector<std::shared_ptr<const Compiled>> kernels;
};

/// Each shape has `picks` schedules compiled for it: the model's best, and some that are unlike
/// them. Compiling takes far longer than timing, so it also borrows the kernels of the other
/// shapes, where the compiler would make the same code for it. A schedule that fails to compile is
/// reported and left out.
std::vector<Lineup> lineUp(std::span<const Shape> shapes, const Card &card, size_t picks,
                           Random &random, Workers &workers);

} // namespace octile::fit
