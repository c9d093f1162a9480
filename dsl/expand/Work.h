// What it takes to compute a definition again, which decides whether a read may do so.

#pragma once

#include "dsl/check/Definition.h"

namespace octile::dsl {

struct Work {
  /// Its own reductions, and those of the definitions that it reads outside them.
  Nodes reductions;
  /// Whether one of those is a matmul.
  bool hasMatmul = false;
  /// Whether it divides by a value from memory. The last bit of that depends on the tile.
  bool divides = false;
  /// The places of the parameters along which the operands of its own matmuls have their rows.
  std::vector<size_t> rows;
  /// Whether every read takes it from a workspace, because it is scattered or has many reductions.
  /// A long chain of them would otherwise be applied all over again at each link.
  bool isKept = false;
};

/// The work of each definition.
std::vector<Work> measureWork(const Definitions &definitions, const Kernel &kernel);

} // namespace octile::dsl
