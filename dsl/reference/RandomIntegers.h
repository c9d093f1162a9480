// The part of fillRandom that draws the i32 inputs.

#pragma once

#include "dsl/reference/Dice.h"
#include "dsl/reference/Reference.h"

namespace octile::dsl {

/// Fills the i32 inputs with counts, ranges, names and offsets that are valid for their uses.
void fillIntegers(const Kernel &kernel, std::span<const int64_t> sizes,
                  std::span<const TensorView> tensors, Dice dice);

} // namespace octile::dsl
