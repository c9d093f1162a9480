// Runs the stores of a kernel, for those who write its outputs or compare a device's with them.

#pragma once

#include "dsl/reference/Evaluator.h"

namespace octile::dsl {

/// An element that a store writes, with its value before the conversion to its format.
struct Write {
  /// Its place in row-major order, and its offset in Run::after.
  int64_t number, offset;
  Bounded value;
};
using Consumer = llvm::function_ref<void(unsigned tensor, llvm::ArrayRef<Write>)>;

/// Runs the stores in order, and marks each element that they write. `consume` gets the writes of
/// each tile that the work limit leaves, and may be called from several threads at once.
void runStores(Run &run, Consumer consume);

} // namespace octile::dsl
