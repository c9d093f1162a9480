// An axis tells a size if it has no other unknown one, and is linear in it or counts its blocks.

#include "dsl/check/Sizes.h"

#include "dsl/check/Extents.h"
#include "dsl/check/Signature.h"
#include "dsl/compose/Substitution.h"

#include "llvm/ADT/SetVector.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {

/// The value of `unknown` that makes `declared` equal `actual`, or null.
static const Node *solve(const Node *declared, const Node *actual, const Node *unknown,
                         Algebra &algebra) {
  if (declared == unknown)
    return actual;
  if (declared->op == Op::CeilDiv && actual->op == Op::CeilDiv &&
      declared->operands[1] == actual->operands[1])
    return solve(declared->operands[0], actual->operands[0], unknown, algebra);
  auto [slope, rest] = algebra.expand(declared).divide(unknown);
  if (slope.terms.size() != 1 || !indicesOf(slope.atoms()).empty() ||
      !indicesOf(rest.atoms()).empty())
    return nullptr;
  const auto &[factors, coefficient] = *slope.terms.begin();
  Polynomial value;
  for (const auto &[product, multiple] : algebra.subtract(algebra.expand(actual), rest).terms) {
    if (multiple % coefficient != 0 || !includes(product, factors))
      return nullptr;
    value.terms[subtract(product, factors)] = multiple / coefficient;
  }
  return algebra.collapse(value);
}

/// Returns whether the axis has told a size.
static bool inferSize(const Expr &axis, const Node *actual, Frame &callee, Algebra &algebra) {
  llvm::SmallSetVector<llvm::StringRef, 2> unknown;
  walk(axis, [&](const Expr &part) {
    if (part.kind == Expr::Kind::Name && !isWord(part) && part.outer == 0 &&
        !callee.sizes.contains(part.name))
      unknown.insert(part.name);
  });
  if (unknown.size() != 1 || !actual)
    return false;
  // An index stands in for the size, since the algebra treats it as an unknown.
  const Node *draft = makeDraft(unknown.front(), algebra.graph);
  Frame trial = callee;
  trial.sizes[unknown.front()] = draft;
  const Node *declared = Expander(algebra.graph, trial, Op::CeilDiv).expand(axis).integer;
  const Node *value = declared ? solve(declared, actual, draft, algebra) : nullptr;
  if (value)
    callee.sizes[unknown.front()] = value;
  return value != nullptr;
}

static void checkShape(const Passed &tensor, const Frame &callee, Algebra &algebra) {
  Graph &graph = algebra.graph;
  std::string name = quote(tensor.actual->name);
  Nodes shape;
  try {
    shape = expandShape(*tensor.declared, callee, graph);
  } catch (SpecError &error) {
    throw std::move(error).note("no argument tells it; set it in the call, as in " +
                                quote(callee.name.str() + "<N = 128>"));
  }
  for (auto [axis, declared, actual] : llvm::enumerate(shape, tensor.actual->shape)) {
    if (!actual)
      throw SpecError(tensor.location,
                      name + " has no known extent along axis " + llvm::Twine(axis))
          .note("define it at a plain index, or in parts that leave no gap");
    if (!algebra.provesEqual(declared, actual))
      throw SpecError(tensor.location, name + " has " + graph.spell(actual) +
                                           " elements along axis " + llvm::Twine(axis) + ", but " +
                                           quote(callee.name) + " expects " + graph.spell(declared))
          .note("it is declared here", tensor.declared->location);
  }
}

void inferSizes(llvm::ArrayRef<Passed> tensors, Frame &callee, Algebra &algebra) {
  for (auto [declared, actual, location] : tensors)
    if (declared->shape.size() != actual->shape.size())
      throw SpecError(location, quote(actual->name) + " has " +
                                    countOf(actual->shape.size(), "axis", "axes") + ", but " +
                                    quote(callee.name) + " expects " +
                                    llvm::Twine(declared->shape.size()))
          .note("it is declared here", declared->location);

  // Bare sizes go first, so that an error speaks of the axis that is derived from one.
  for (bool isBareOnly : {true, false}) {
    for (bool hasLearned = true; std::exchange(hasLearned, false);)
      for (const Passed &tensor : tensors)
        for (auto [axis, actual] : llvm::zip_equal(tensor.declared->shape, tensor.actual->shape))
          if (!isBareOnly || axis.kind == Expr::Kind::Name)
            hasLearned |= inferSize(axis, actual, callee, algebra);
  }
  for (const Passed &tensor : tensors)
    checkShape(tensor, callee, algebra);
}

} // namespace octile::dsl
