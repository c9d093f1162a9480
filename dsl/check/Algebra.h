// Integer expressions as polynomials, and proofs of inequalities between them.

#pragma once

#include "dsl/check/Graph.h"

#include <map>
#include <unordered_map>

namespace octile::dsl {

/// A sum of products of atoms. An atom is any integer node but a constant, a sum or a product.
struct Polynomial {
  struct ById {
    bool operator()(const Nodes &lhs, const Nodes &rhs) const {
      return std::ranges::lexicographical_compare(lhs, rhs, {}, &Node::id, &Node::id);
    }
  };
  /// From the atoms of each product, by id, to its coefficient, which is not zero.
  std::map<Nodes, int64_t, ById> terms;

  Polynomial(int64_t constant = 0);
  bool operator==(const Polynomial &) const = default;

  /// Each atom once, by id.
  Nodes atoms() const;
  /// This as `first * atom + second`, where `second` does not have the atom.
  std::pair<Polynomial, Polynomial> divide(const Node *atom) const;
};

/// Its proofs are sound but not complete. They take every size to be at least 1, and every index to
/// be below its extent.
class Algebra {
public:
  explicit Algebra(Graph &graph) : graph(graph) {}

  const Polynomial &expand(const Node *node);
  const Node *collapse(const Polynomial &polynomial);
  /// The first of the equal extents that it has been given, so that those compare as pointers.
  const Node *firstSpelling(const Node *extent);

  /// `lhs + scale * rhs`
  Polynomial add(Polynomial lhs, const Polynomial &rhs, int64_t scale = 1);
  Polynomial subtract(const Polynomial &lhs, const Polynomial &rhs) { return add(lhs, rhs, -1); }
  Polynomial multiply(const Polynomial &lhs, const Polynomial &rhs);

  /// Polynomials that are not negative wherever `condition` has the truth value `holds`.
  std::vector<Polynomial> factsOf(const Node *condition, bool holds = true);

  /// Whether `claim >= 0` wherever each of `facts` is.
  bool proves(const Polynomial &claim, const std::vector<Polynomial> &facts = {});
  bool provesEqual(const Node *lhs, const Node *rhs);
  /// Whether `position` lies on an axis of that extent.
  bool provesInside(const Node *position, const Node *extent,
                    const std::vector<Polynomial> &facts = {});
  /// `position`, clamped to an axis of that extent unless it provably lies there.
  const Node *clamp(const Node *position, const Node *extent,
                    const std::vector<Polynomial> &facts = {});

  Graph &graph;

private:
  Polynomial expandOnce(const Node *node);
  bool eliminate(const Polynomial &claim, const std::vector<Polynomial> &facts);

  std::unordered_map<const Node *, Polynomial> expansions;
  Nodes extents;
  unsigned proofDepth = 0;
};

} // namespace octile::dsl
