// Gives each index of a definition its extent, from the axes that it subscripts.

#pragma once

#include "dsl/check/Algebra.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringMap.h"

namespace octile::dsl {

/// `tensor[subscripts]`, written with drafts: indices that have a name but no extent yet.
struct Use {
  llvm::StringRef tensor;
  Location location;
  Nodes subscripts;
};

inline const Node *makeDraft(llvm::StringRef name, Graph &graph) {
  return graph.index(name.str(), graph.integer(-1));
}
inline bool isDraft(const Node *index) {
  return index->extent()->op == Op::Constant && index->extent()->value < 0;
}

/// An index takes its extent from the first kind of axis that it has:
///  1. One that it runs along, as in `x[k]`. All such axes must be equal.
///  2. One that the kernel reads in parts, as in `x[n]` and `x[N + n]`. The shortest part counts.
///  3. One with an element for each block, as in `s[k/128]`.
class Extents {
public:
  explicit Extents(Algebra &algebra) : algebra(algebra) {}

  /// Notes the axes that are read in parts. Call it for the whole kernel before `bind`.
  void survey(llvm::ArrayRef<Use> uses);

  /// The indices that `uses` give an extent, by name. `shapeOf` may give null for an axis.
  llvm::StringMap<const Node *> bind(llvm::ArrayRef<Use> uses,
                                     llvm::function_ref<Nodes(const Use &)> shapeOf);

private:
  /// The subscript `step * index + offset`, where the offset depends on sizes alone.
  struct Part {
    int64_t step;
    Polynomial offset;
    bool operator==(const Part &) const = default;
  };
  enum class Kind : uint8_t { Whole, Part, Blocks };
  struct Offer {
    Kind kind;
    const Node *extent;
    const Use *use;
  };

  std::optional<Part> partOf(const Node *subscript);
  std::optional<Offer> offerOf(const Use &use, size_t axis, const Node *length);
  const Node *shorter(const Node *lhs, const Node *rhs);

  Algebra &algebra;
  /// By tensor, axis and the id of the draft.
  std::map<std::tuple<llvm::StringRef, size_t, unsigned>, std::vector<Part>> parts;
};

} // namespace octile::dsl
