// Decides, for one definition, which indices each reduction combines and which conditions apply.
//
// An index is *pinned* if the left-hand element tells its value: `m` in `d[m]` or `d[N + m]`, but
// not in `s[m/128]`. An index `e` is *fixed* if conditions bracket a left-hand index between values
// loaded with it, as in `begin[e] <= m < end[e]`. A reduction combines all the other indices in it.

#pragma once

#include "dsl/check/Algebra.h"

#include "llvm/ADT/DenseSet.h"

namespace octile::dsl {

class Points {
public:
  /// `left` has the left-hand subscripts, and each of `conditions` is one comparison.
  Points(Nodes left, Nodes conditions, Algebra &algebra);

  /// The sum or the maximum of `value`, which is written in terms of the indices `mentioned`.
  const Node *reduce(Op op, const Node *value, const Nodes &mentioned);

  /// The conditions under which a left-hand element is defined.
  Nodes storeConditions();

  /// Throws SpecError if `value` can differ between two points that land on one element.
  void checkSingleValued(const Node *value, Location location);

  /// Whether a condition has gone on a reduction or on the left-hand element.
  bool uses(const Node *condition) const { return used.contains(condition); }

private:
  /// `owner` picks the range in which `member` lies.
  struct Range {
    const Node *owner, *member;
  };

  void findRanges();
  void fixOwners();
  void pinIndices();
  const Node *findDominantIndex(const Node *subscript);
  const Node *findLooseIndex(const Node *value, const Nodes &settled);
  const Node *withoutOffset(const Node *subscript) const;
  bool isKey(const Node *node) const;

  Nodes left, conditions;
  Algebra &algebra;
  /// The left-hand subscripts, also without their offsets and as polynomials give them.
  Nodes keys;
  std::vector<Range> ranges;
  Nodes leftIndices, fixed, pinned;
  llvm::DenseSet<const Node *> used;
};

} // namespace octile::dsl
