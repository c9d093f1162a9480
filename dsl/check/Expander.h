// Turns the syntax of an expression into nodes, expanding the fns that it calls.

#pragma once

#include "dsl/check/Functions.h"
#include "dsl/check/Graph.h"

#include "llvm/ADT/Twine.h"

#include <map>

namespace octile::dsl {

/// What an expression means as each type. Its place decides which is used: `k/128` rounds down in a
/// subscript, and is an FP32 quotient in a product. Every expression is a number, and the other two
/// may be null.
struct Meaning {
  const Node *number = nullptr, *integer = nullptr, *truth = nullptr;
  /// The indices that it is written with, even if its value does not vary with them.
  Nodes indices = {};

  auto operator<=>(const Meaning &) const = default;
};

/// Subclasses say what indices, tensors and reductions mean. Here they are all errors, which suits
/// a shape or the condition of a schedule.
class Expander {
public:
  Expander(Graph &graph, const Kernel &kernel, const Functions &functions, Op division = Op::Div)
      : graph(graph), kernel(kernel), functions(functions), division(division) {}
  virtual ~Expander() = default;

  Meaning expand(const syntax::Expr &expr);

  /// The integer that `expr` means. `role` names it in the error if there is none.
  const Node *expandInteger(const syntax::Expr &expr, const llvm::Twine &role);

protected:
  virtual Meaning expandIndex(const syntax::Expr &name);
  virtual Meaning expandAccess(const syntax::Expr &access);
  virtual Meaning expandReduction(Op op, const Meaning &operand);

  Nodes expandSubscripts(const syntax::Expr &access);
  /// The meaning of a node of any type.
  Meaning meaningOf(const Node *node, const Nodes &indices = {});

  Graph &graph;
  const Kernel &kernel;

private:
  Meaning expandName(const syntax::Expr &name);
  Meaning expandCall(const syntax::Expr &call);
  Meaning expandChain(const syntax::Expr &chain);
  Meaning applyBinary(Op op, const Meaning &lhs, const Meaning &rhs);
  const Node *truthOf(const Meaning &meaning);

  const Functions &functions;
  Op division;
  /// A fn and its arguments.
  using Call = std::pair<const syntax::Function *, std::vector<Meaning>>;
  const Call *caller = nullptr;
  std::map<Call, Meaning> expandedCalls;
  unsigned depth = 0;
};

} // namespace octile::dsl
