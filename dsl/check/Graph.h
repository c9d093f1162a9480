// Makes the nodes of a kernel, so that equal expressions are one node.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <unordered_set>

namespace octile::dsl {

class Graph {
public:
  Graph(Kernel &kernel, Budget &budget) : kernel(kernel), budget(budget) {}

  /// The node equal to `node`, after folding the integer arithmetic that does not overflow. A new
  /// one takes its location.
  const Node *make(Node node);

  const Node *constant(Type type, double value);
  const Node *integer(int64_t value) { return constant(Type::Integer, static_cast<double>(value)); }
  const Node *size(unsigned symbol);
  /// Indices with different `identities` are different, whatever their names.
  const Node *index(std::string name, const Node *extent, unsigned identity = 0);
  /// An operator or a built-in function. Its type follows from the operands.
  const Node *apply(Op op, Nodes operands);

  /// `value` as an element of `format` would hold it.
  const Node *round(const Node *value, Format format);

  /// `node` with `replace` applied to each node that it uses.
  const Node *rebuild(const Node *node, llvm::function_ref<const Node *(const Node *)> replace);

  /// Counts steps against the budget, and throws SpecError once it is spent.
  void spend(size_t steps = 1) { budget.spend(steps, here); }

  /// Throws SpecError if an expression that goes into the manifest is too long for it.
  void checkHostOperations(const Node *node) const;

  std::string spell(const Node *node) const { return dsl::spell(node, kernel); }

  Kernel &kernel;
  /// The text being worked on, which new nodes and refusals point to.
  Location here;

private:
  const Node *fold(const Node &node);

  struct Hash {
    size_t operator()(const Node *node) const;
  };
  struct Equal {
    bool operator()(const Node *lhs, const Node *rhs) const;
  };

  Budget &budget;
  std::unordered_set<const Node *, Hash, Equal> known;
};

} // namespace octile::dsl
