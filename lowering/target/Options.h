// The device and the guarantees that a kernel is planned for.

#pragma once

#include <cstdint>

namespace octile::lowering {

/// What steers the choice of a schedule, apart from the kernel itself.
struct Options {
  int64_t smCount = 132;
  /// The bandwidth of global memory, in gigabytes a second.
  int64_t bandwidth = 3100;
  /// Gives a row of the output the same bits, however many rows there are.
  bool batchInvariant = false;
  /// Lets a launch start while the stream's previous kernel still runs.
  bool dependentLaunch = true;
};

} // namespace octile::lowering
