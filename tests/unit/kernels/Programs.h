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

/// Two FP8 tensors, or also 16-bit and computed operands and short sums, always in a matmul.
enum class Operands : uint8_t { Fp8, Any };

Program drawProgram(Dice &dice, Operands operands = Operands::Fp8);

} // namespace octile::test
