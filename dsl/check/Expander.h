// Turns the syntax of an expression into nodes, expanding the fns that it calls.

#pragma once

#include "dsl/check/Graph.h"
#include "dsl/compose/Functions.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/MapVector.h"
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
  /// Whether `integer` rounds a quotient down that `number` keeps.
  bool hasQuotient = false;
  /// Whether it is made of a temporary, a reduction, a `floor` or a `ceil`. Those are FP32 values
  /// first, so a comparison that has one rounds no quotient down.
  bool prefersNumber = false;

  auto operator<=>(const Meaning &) const = default;
};

/// The kernel that an expression is written in, which is the one being compiled or a callee.
struct Frame {
  llvm::StringRef name;
  const Functions &functions;
  const Frame *caller = nullptr;
  llvm::SmallMapVector<llvm::StringRef, const Node *, 4> sizes = {};
};

/// Subclasses say what indices, tensors and reductions mean. Here they are all errors, which suits
/// a shape or the condition of a schedule.
class Expander {
public:
  Expander(Graph &graph, const Frame &frame, Op division = Op::Div)
      : graph(graph), kernel(graph.kernel), frame(frame), division(division) {}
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
  /// A comparison of whole numbers that has taken a quotient as FP32.
  std::optional<Location> unroundedComparison;

private:
  const Frame *frameOf(const syntax::Expr &expr) const;
  Meaning expandName(const syntax::Expr &name);
  Meaning expandCall(const syntax::Expr &call);
  Meaning expandChain(const syntax::Expr &chain);
  Meaning applyBuiltIn(const BuiltIn &builtIn, const std::vector<Meaning> &arguments);
  Meaning applyBinary(Op op, const Meaning &lhs, const Meaning &rhs);
  Meaning applyComparison(Op op, const Meaning &lhs, const Meaning &rhs);
  Meaning applyRounding(Op op, const Meaning &operand);
  Meaning applyRemainder(const Meaning &lhs, const Meaning &rhs);
  Meaning choose(Op keepsFirst, const Meaning &first, const Meaning &second);
  Meaning saturate(Meaning factor, const Meaning &other);
  Meaning negate(const Meaning &operand);
  Meaning reverseOrder(Meaning operand);
  void moveTo(Location location) { graph.here = foreignCall.value_or(location); }
  const Node *truthOf(const Meaning &meaning);

  const Frame &frame;
  Op division;
  /// Inside a fn from another file, the call that led there. Diagnostics point to that.
  std::optional<Location> foreignCall;
  struct Call {
    const syntax::Function *function;
    /// Where the fn was named. Its body sees the sizes there.
    const Frame *frame;
    std::vector<Meaning> arguments;

    bool operator<(const Call &other) const {
      return std::tie(function, frame, arguments) <
             std::tie(other.function, other.frame, other.arguments);
    }
  };
  const Call *caller = nullptr;
  std::map<Call, Meaning> expandedCalls;
  /// The whole dividend and divisor behind an FP32 quotient.
  llvm::DenseMap<const Node *, Nodes> quotients;
  unsigned depth = 0;
};

} // namespace octile::dsl
