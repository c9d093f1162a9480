// A place in a spec.

#pragma once

namespace octile::dsl {

/// Lines and columns count from 1. A column counts characters, and a byte-order mark is not one.
struct Location {
  unsigned line = 1;
  unsigned column = 1;
  /// Its place in Kernel::files.
  unsigned file = 0;
};

} // namespace octile::dsl
