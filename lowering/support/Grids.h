// Which launches share a grid, from resolve-schedule until join-launches makes them one.

#pragma once

#include "dsl/alg/Alg.h"

namespace octile::lowering {

constexpr llvm::StringLiteral kJoined = "joined";

inline void markJoined(alg::LaunchOp launch) {
  launch->setAttr(kJoined, mlir::UnitAttr::get(launch.getContext()));
}

/// Whether `launch` shares the grid of the one before it.
inline bool isJoined(alg::LaunchOp launch) { return launch->hasAttr(kJoined); }

} // namespace octile::lowering
