// Draws specs: layouts, granularities, types, epilogues and outputs.

#pragma once

#include "tests/unit/kernels/Dice.h"

#include <string>

namespace octile::test {

/// The kernel is called `drawn`. Its results lie along m and n, a matmul sums over k, and e counts
/// experts. The size of each is its capital letter.
struct Program {
  std::string source;
  bool isMatmul = false;
};

Program drawProgram(Dice &dice);

} // namespace octile::test
