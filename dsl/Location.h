// A place in a spec.

#pragma once

namespace octile::dsl {

/// Both count from 1. A column counts characters, and a byte-order mark is not one.
struct Location {
  unsigned line = 1;
  unsigned column = 1;
};

} // namespace octile::dsl
