// Walks over a kernel's nodes, and takes products and sums apart.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace octile::dsl {

/// Calls `visit` once for each node that the roots use, and for themselves, in the order of ids.
void forEachNode(const Nodes &roots, llvm::function_ref<void(const Node *)> visit);

/// Every node that a store uses directly.
Nodes rootsOf(const Kernel &kernel);

struct Factor {
  const Node *node;
  bool divides;
};

/// A product, as the values that multiply, those that divide, and a sign.
struct Product {
  explicit Product(const Node *node);

  std::vector<Factor> factors;
  bool isNegated = false;
};

/// The terms of a sum, each with its sign.
using Terms = std::vector<std::pair<const Node *, int>>;
void splitTerms(const Node *node, int sign, Terms &terms);

} // namespace octile::dsl
