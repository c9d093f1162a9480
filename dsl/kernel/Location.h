// A place in a spec.

#pragma once

#include <optional>
#include <string>
#include <vector>

namespace octile::dsl {

/// Lines and columns count from 1. A column counts characters, and a byte-order mark is not one.
struct Location {
  unsigned line = 1;
  unsigned column = 1;
  /// Its place in Kernel::files.
  unsigned file = 0;
};

/// A text that locations point into. Each call of a kernel has an entry of its own for the callee's
/// text, so that a diagnostic can show the calls that lead to it.
struct File {
  std::string name;
  std::optional<Location> call = std::nullopt;
};
using Files = std::vector<File>;

} // namespace octile::dsl
