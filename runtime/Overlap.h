// Whether the arguments of one call share memory in a way that would change the result.

#pragma once

#include "runtime/Layout.h"

namespace octile::runtime {

/// Throws an Error if an output shares a byte with itself or another argument, unless it is the
/// very same view as an input that it may overwrite. Strides must have been checked.
void checkOverlaps(const Manifest &manifest, std::span<const octile_tensor> arguments);

/// The bytes from the first element of a view that is not empty to the end of its last, or the
/// largest value if they are more.
uint64_t reachOf(const octile_tensor &view, const Tensor &tensor);

} // namespace octile::runtime
