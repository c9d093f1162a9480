// A `where` goes by the names of its indices, so a slip in one name leaves a definition unlimited.

#pragma once

#include "dsl/check/Definition.h"
#include "dsl/check/Extents.h"
#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/SetVector.h"

namespace octile::dsl {

using IndexNames = llvm::SmallSetVector<llvm::StringRef, 4>;

/// One link of a `where` line: `a <= m < b` has two.
struct Comparison {
  syntax::Expr expr;
  IndexNames names = {};
  /// Its uses of tensors and its value, with drafts for indices.
  std::vector<Use> uses = {};
  const Node *truth = nullptr;
  /// The size that it keeps an index below, as `e < E` does.
  std::optional<Extents::Bound> bound = std::nullopt;
  /// How many of the kernel's own definitions came before all that it reads was defined.
  std::optional<size_t> since = std::nullopt;

  /// Records that it limits a definition, in which it has these indices.
  void noteUse(const Nodes &used, const Nodes &rangeOwners);

  bool isUsed = false;
  /// The definitions of which it is a mask. It limits those that are gathered from.
  std::vector<unsigned> masks = {};
  /// Whether an index that subscripts nothing has taken its extent from the `bound`.
  bool givesExtent = false;
  /// Its indices in the first definition that it limits.
  NamedIndices indices = {};
  /// Those that a range brings along, so that a definition need not name them.
  IndexNames owners = {};
};

/// Warns of each definition that a comparison would limit, if only an index of the right extent had
/// another name. `written` has the indices in the text of each definition.
void warnOfEscapes(const std::vector<Comparison> &comparisons,
                   llvm::ArrayRef<const Definition *> definitions,
                   const std::vector<NamedIndices> &written, Graph &graph);

} // namespace octile::dsl
