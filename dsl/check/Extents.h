// Gives each index of a definition its extent, from the axes that it subscripts.

#pragma once

#include "dsl/check/Algebra.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <set>

namespace octile::dsl {

/// `tensor[subscripts]`, written with drafts: indices that have a name but no extent yet.
struct Use {
  llvm::StringRef tensor;
  Location location;
  Nodes subscripts;
  /// Whether it is the left-hand side of a definition.
  bool isTarget = false;
  /// Whether that defines a temporary, which has no shape yet.
  bool isTemporary = false;
};

inline const Node *makeDraft(llvm::StringRef name, Graph &graph) {
  return graph.index(name.str(), graph.integer(-1));
}
inline bool isDraft(const Node *index) {
  return index->extent()->op == Op::Constant && index->extent()->value < 0;
}

/// A definition's indices by name, in the order in which its text first uses them.
using NamedIndices = llvm::MapVector<llvm::StringRef, const Node *>;

/// An index takes its extent from the first kind of axis that it has:
///  1. One that it runs along, as in `x[k]`. All such axes must be equal.
///  2. One that it writes up to the next part, or reads in parts, as in `x[n]` and `x[N + n]`. The
///     kernel's shortest part counts. The only bare index on such an axis, unless it is reduced, is
///     its first part.
///  3. One with an element for each block, as in `s[k/128]`. The shortest counts.
/// An axis that other definitions read in parts is *open*. Any other bare index runs along all of
/// it, unless another of its axes is shorter.
class Extents {
public:
  explicit Extents(Algebra &algebra) : algebra(algebra) {}

  /// Notes how one definition, or all the `where` lines, read their axes. Call it for the whole
  /// kernel before `bind`.
  void survey(llvm::ArrayRef<Use> uses);

  /// An index, and an expression of sizes that all its values are below.
  struct Bound {
    llvm::StringRef index;
    const Node *extent;
  };

  /// Notes a `where` condition. An index that one bounds by sizes may run along unequal axes.
  std::optional<Bound> noteCondition(const Node *condition);

  /// The indices that `uses` give an extent, each with this `identity`. `shapeOf` may give null for
  /// an axis.
  NamedIndices bind(llvm::ArrayRef<Use> uses, llvm::function_ref<Nodes(const Use &)> shapeOf,
                    unsigned identity);

  /// Notes the subscripts of a temporary. An axis that stands for an open one is open too, so its
  /// readers may take just its first part.
  void define(llvm::StringRef temporary, const Nodes &subscripts);

private:
  /// The subscript `step * index + offset`, where the offset depends on sizes alone.
  struct Part {
    const Node *index;
    int64_t step;
    Polynomial offset;
    bool operator==(const Part &) const = default;
  };
  /// What the kernel does with one axis of one tensor.
  struct Axis {
    std::vector<Part> parts;
    /// How many definitions subscript it with a bare index.
    size_t bareUsers = 0;
    /// The offsets at which definitions start to write it.
    std::vector<Polynomial> written;
    bool isOpen = false;
  };
  enum class Kind : uint8_t { Whole, Part, Blocks, Open };
  struct Offer {
    Kind kind;
    const Node *extent;
    const Use *use;
    /// Whether the index runs along an open axis.
    bool isOpen = false;
    /// Whether the index's name suggests the first part where it gets the whole axis, or the
    /// reverse.
    bool isMisleading = false;
  };

  std::optional<Part> partOf(const Node *subscript);
  const Node *roomFor(const Part &part, const Node *length);
  const Node *gapAfter(const Use &use, size_t place);
  const Node *shortestPart(const Axis &axis, int64_t step, const Node *length);
  std::optional<Offer> offerOf(const Use &use, size_t place, const Node *length,
                               llvm::ArrayRef<Use> uses, bool fillsGap);
  void weigh(Offer &held, const Offer &offer, const Node *draft);
  const Node *shorter(const Node *lhs, const Node *rhs);

  Algebra &algebra;
  std::map<std::pair<llvm::StringRef, size_t>, Axis> axes;
  /// The indices that run along all of an axis which other definitions read in parts.
  std::set<const Node *> openIndices;
  /// The upper bound that a condition gives a draft.
  std::map<const Node *, const Node *> bounds;
};

} // namespace octile::dsl
