// Looks for an index that could stand in for each name that a definition lacks.

#include "dsl/check/Escapes.h"

#include "llvm/ADT/DenseSet.h"

namespace octile::dsl {

void Comparison::noteUse(const Nodes &used, const Nodes &rangeOwners) {
  isUsed = true;
  for (const Node *index : used) {
    indices.try_emplace(index->name, index);
    if (includes(rangeOwners, {index}))
      owners.insert(index->name);
  }
}

/// The indices of `definition` on which a condition would have an effect. On the left of a
/// temporary it has none.
static Nodes findLimitable(const Definition &definition) {
  Nodes indices = definition.tensor ? definition.parameters : Nodes();
  for (const Node *node : reachableFrom({definition.value}))
    indices = unite(indices, node->over);
  return indices;
}

/// The name that `comparison` has for an index of `own`, and that index, if renaming some would
/// make it apply. An index that any `where` names is taken to be meant.
static std::pair<llvm::StringRef, const Node *> findEscape(const Comparison &comparison,
                                                           const NamedIndices &own,
                                                           const Nodes &limitable,
                                                           const IndexNames &conditioned) {
  std::pair<llvm::StringRef, const Node *> escape;
  Nodes taken;
  for (auto [name, meant] : comparison.indices) {
    const Node *index = own.lookup(name);
    for (auto [otherName, other] : own) {
      if (index || other->extent() != meant->extent() || conditioned.contains(otherName) ||
          includes(taken, {other}))
        continue;
      index = other;
      if (!escape.second || !comparison.owners.contains(name))
        escape = {name, other};
    }
    if (index)
      taken = unite(taken, {index});
    else if (!comparison.owners.contains(name))
      return {};
  }
  return overlap(taken, limitable) ? escape : decltype(escape)();
}

void warnOfEscapes(const std::vector<Comparison> &comparisons,
                   llvm::ArrayRef<const Definition *> definitions,
                   const std::vector<NamedIndices> &written, Graph &graph) {
  if (comparisons.empty())
    return;
  IndexNames conditioned;
  for (const Comparison &comparison : comparisons)
    conditioned.insert_range(comparison.names);

  for (auto [place, definition, own] :
       llvm::enumerate(llvm::make_pointee_range(definitions), written)) {
    graph.here = definition.location;
    graph.spend(comparisons.size() * own.size());
    Nodes limitable = findLimitable(definition);
    llvm::DenseSet<const Node *> reported;
    for (const Comparison &comparison : comparisons) {
      auto [name, index] = findEscape(comparison, own, limitable, conditioned);
      if (!index || comparison.since > place || comparison.givesExtent ||
          !reported.insert(index).second)
        continue;
      graph.kernel.warnings.push_back(
          SpecError(definition.location, quote(index->name) + " is not limited by the 'where' on " +
                                             quote(name) + ", which has the same extent")
              .note("a condition goes by the names of its indices", comparison.expr.location)
              .note("call it " + quote(name) + ", or say that all of it is meant: 'where " +
                    index->name + " < " + graph.spell(index->extent()) + "'"));
    }
  }
}

} // namespace octile::dsl
