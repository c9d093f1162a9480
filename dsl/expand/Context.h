// Uses the conditions under which a value is wanted.
//
// A definition is exact wherever it is read: it clamps its subscripts, and looks for its owner.
// Under the conditions of a store or a reduction, most of that is known to be needless.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"

#include "llvm/ADT/DenseMap.h"

namespace octile::dsl {

class Context {
public:
  Context(const Definitions &definitions, Algebra &algebra);

  /// `node` as it is wherever all the conditions `known` hold. It has no clamp that they make
  /// needless, and each Read in it carries those that its definition can use.
  const Node *refine(const Node *node, const Nodes &known);

private:
  const Node *refineOnce(const Node *node, const Nodes &known);
  bool hasUseFor(const Node *node);

  Algebra &algebra;
  /// For each definition, whether conditions can simplify it.
  std::vector<bool> isSensitive;
  llvm::DenseMap<const Node *, bool> uses;
  std::map<Nodes, llvm::DenseMap<const Node *, const Node *>> refined;
};

} // namespace octile::dsl
