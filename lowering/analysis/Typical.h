// The values to plan for, of what is known only at run time. They never change a result.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

/// What a run-time size is taken to be when the user gives no hint.
constexpr int64_t kTypicalSize = 4096;
/// The same, for a size that counts groups such as experts.
constexpr int64_t kTypicalGroups = 8;

/// The hint for a size or an index of the kernel that holds `op`.
std::optional<int64_t> findHint(mlir::Operation *op, llvm::StringRef name);

/// The value of arithmetic on sizes, with a hint or else `fallback` for each run-time size.
int64_t typicalValue(mlir::Value value, int64_t fallback = kTypicalSize);

} // namespace octile::lowering
