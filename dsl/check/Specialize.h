// Puts the sizes that the user has fixed into a checked kernel.

#pragma once

#include "dsl/kernel/Kernel.h"

#include <optional>

namespace octile::dsl {

/// A copy of `kernel` with constants for the sizes in `fixed`, which follows Kernel::sizes. It has
/// only the nodes that are used, and no two of its indices share a name. It keeps the schedules
/// that can apply, of which the last has no condition. Throws SpecError if a shape or
/// some whole-number arithmetic is impossible.
Kernel specialize(const Kernel &kernel, std::span<const std::optional<int64_t>> fixed);

} // namespace octile::dsl
