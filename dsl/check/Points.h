// Decides, for one definition, which indices each reduction combines and which conditions apply.
//
// An index is *pinned* if the left-hand element tells its value: `m` in `d[m]` or `d[N + m]`, but
// not in `s[m/128]`. An index `e` is *fixed* if conditions bracket a left-hand index between values
// loaded with it, as in `begin[e] <= m < end[e]`. A reduction combines all the other indices in it.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"
#include "dsl/check/Substitute.h"

namespace octile::dsl {

/// One comparison of a `where`, in terms of a definition's indices.
struct Condition {
  const Node *node;
  /// The number of the comparison that it comes from.
  size_t source;
  /// The indices that it names but does not vary with, as where a number stands for a tensor.
  Nodes idle = {};
  /// The indices that it was written with.
  Nodes written = indices();
  /// Whether it has gone on a reduction or on an output's elements.
  bool isUsed = false;

  /// Those that decide where it applies.
  Nodes indices() const { return unite(node->indices, idle); }
};

class Points {
public:
  /// `left` has the left-hand subscripts. `subscripted` are the indices that a `where` gives an
  /// extent, and `accumulates` says that the definition is a `+=`.
  Points(Nodes left, std::vector<Condition> conditions, Nodes subscripted, bool accumulates,
         const Definitions &earlier, Algebra &algebra);

  /// What stands for each `e` that an equality such as `e == expert[m]` ties to the left.
  const Substitution &equated() const { return equalities; }
  /// Those, and the equalities that limit the left-hand element without telling one `e`.
  Substitution broughtOwners() const;
  /// The indices that some range makes the owner of another.
  Nodes rangeOwners() const;
  const std::vector<Condition> &allConditions() const { return conditions; }

  /// The sum or the maximum of `value`, which is written in terms of the indices `mentioned`.
  const Node *reduce(Op op, const Node *value, const Nodes &mentioned);

  /// Throws SpecError if `value` can differ between two points that land on one element.
  void checkSingleValued(const Node *value, Location location);

  /// Fills in the conditions, owners and points of `definition`, whose text has `named` indices.
  void describe(Definition &definition, const Nodes &named);

private:
  /// `owner` picks the range in which `member` lies.
  struct Range {
    const Node *owner, *member;
    /// A number that divides the start of every range.
    int64_t alignment;
  };

  void findRanges();
  void fixOwners();
  void pinIndices();
  bool equateOwner();
  void equateWithinBlocks();
  void releaseStraddlingOwners();
  const Node *findDominantIndex(const Node *subscript);
  const Node *findFreeIndex(const Node *value, const Nodes &settled);
  const Node *withoutOffset(const Node *subscript) const;
  bool isKey(const Node *node) const;
  Nodes findCombined(const Nodes &mentioned) const;
  Nodes storeConditions();
  bool isMask(const Condition &condition) const;

  Nodes left;
  std::vector<Condition> conditions;
  Nodes subscripted;
  bool accumulates;
  const Definitions &earlier;
  Algebra &algebra;
  /// The left-hand subscripts, also without their offsets and as polynomials give them.
  Nodes keys;
  std::vector<Range> ranges;
  /// The equalities that the left-hand element settles, and those that change within its block.
  Substitution equalities, blockEqualities;
  Nodes leftIndices, fixed, pinned;
  /// The left-hand indices that loaded positions are read with, or added to.
  Nodes positioned;
  /// Owners that are not fixed, because a left-hand block may meet several of their ranges.
  Nodes straddling;
  /// The owners of the ranges of an index that an equality has replaced by its value.
  Nodes ownersOfEquated;
  bool mayCollide = false;
};

} // namespace octile::dsl
