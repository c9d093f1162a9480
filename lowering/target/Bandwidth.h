// The bandwidth that schedules are planned for.

#pragma once

#include <cmath>
#include <cstdint>

namespace octile::lowering {

/// What a GPU's memory delivers of its peak, both in gigabytes a second: 3100 of an H100's 3350.
/// Rounding gives cards of one kind the same schedules, whatever their clocks.
inline int64_t sustainedBandwidth(int64_t peak) {
  constexpr double kShare = 0.925;
  return std::lround(static_cast<double>(peak) * kShare / 100) * 100;
}

} // namespace octile::lowering
