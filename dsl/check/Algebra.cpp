// Proves `p >= 0` by replacing the atoms of p with their bounds, one at a time.

#include "dsl/check/Algebra.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace octile::dsl {

Polynomial::Polynomial(int64_t constant) {
  if (constant != 0)
    terms[{}] = constant;
}

Nodes Polynomial::atoms() const {
  Nodes result;
  for (const auto &[product, coefficient] : terms)
    llvm::append_range(result, product);
  std::ranges::sort(result, {}, &Node::id);
  result.erase(llvm::unique(result), result.end());
  return result;
}

std::pair<Polynomial, Polynomial> Polynomial::divide(const Node *atom) const {
  Polynomial quotient;
  Polynomial remainder;
  for (const auto &[product, coefficient] : terms) {
    Nodes others = dsl::subtract(product, {atom});
    (others.size() < product.size() ? quotient : remainder).terms[others] = coefficient;
  }
  return {quotient, remainder};
}

static void addTerm(Polynomial &sum, const Nodes &product, int64_t lhs, int64_t rhs, Graph &graph) {
  constexpr size_t kMaxTerms = 256;
  constexpr size_t kMaxDegree = 16;
  graph.spend();
  int64_t &coefficient = sum.terms[product];
  int64_t term = 0;
  if (llvm::MulOverflow(lhs, rhs, term) != 0 ||
      llvm::AddOverflow(coefficient, term, coefficient) != 0 || sum.terms.size() > kMaxTerms ||
      product.size() > kMaxDegree)
    throw SpecError(graph.here, "this integer arithmetic is too large to reason about");
  if (coefficient == 0)
    sum.terms.erase(product);
}

Polynomial Algebra::add(Polynomial lhs, const Polynomial &rhs, int64_t scale) {
  graph.spend(lhs.terms.size());
  for (const auto &[product, coefficient] : rhs.terms)
    addTerm(lhs, product, coefficient, scale, graph);
  return lhs;
}

Polynomial Algebra::multiply(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial result;
  for (const auto &[left, leftCoefficient] : lhs.terms) {
    for (const auto &[right, rightCoefficient] : rhs.terms) {
      Nodes product;
      std::ranges::merge(left, right, std::back_inserter(product), {}, &Node::id, &Node::id);
      addTerm(result, product, leftCoefficient, rightCoefficient, graph);
    }
  }
  return result;
}

const Polynomial &Algebra::expand(const Node *node) {
  if (auto found = expansions.find(node); found != expansions.end())
    return found->second;
  return expansions.emplace(node, expandOnce(node)).first->second;
}

Polynomial Algebra::expandOnce(const Node *node) {
  auto operand = [&](size_t position) -> const Polynomial & {
    return expand(node->operands[position]);
  };
  switch (node->op) {
  case Op::Constant:
    return static_cast<int64_t>(node->value);
  case Op::Add:
  case Op::Sub: {
    const Polynomial &lhs = operand(0);
    return add(lhs, operand(1), node->op == Op::Add ? 1 : -1);
  }
  case Op::Mul: {
    const Polynomial &lhs = operand(0);
    return multiply(lhs, operand(1));
  }
  case Op::Div:
  case Op::CeilDiv: {
    // One form for every way to write a quotient, so that equal ones cancel.
    Polynomial dividend = operand(0);
    if (node->op == Op::CeilDiv)
      dividend = add(add(dividend, operand(1)), -1);
    node = graph.apply(Op::Div, {collapse(dividend), collapse(operand(1))});
    if (node->op != Op::Div)
      return expand(node);
    break;
  }
  default:
    break;
  }
  Polynomial atom;
  atom.terms[{node}] = 1;
  return atom;
}

const Node *Algebra::firstSpelling(const Node *extent) {
  graph.spend(extents.size());
  auto found = llvm::find_if(extents, [&](const Node *it) { return expand(it) == expand(extent); });
  return found == extents.end() ? extents.emplace_back(extent) : *found;
}

const Node *Algebra::collapse(const Polynomial &polynomial) {
  const Node *sum = graph.integer(0);
  for (int64_t sign : {1, -1}) {
    for (const auto &[product, coefficient] : llvm::reverse(polynomial.terms)) {
      if ((coefficient > 0) != (sign > 0))
        continue;
      if (!llvm::isInt<32>(coefficient))
        throw SpecError(graph.here, "this integer arithmetic overflows 32 bits");
      const Node *term = graph.integer(sign * coefficient);
      for (const Node *atom : product)
        term = graph.apply(Op::Mul, {term, atom});
      sum = graph.apply(sign > 0 ? Op::Add : Op::Sub, {sum, term});
    }
  }
  return sum;
}

std::vector<Polynomial> Algebra::factsOf(const Node *condition, bool holds) {
  if (!isComparison(condition->op) || condition->operands[0]->type != Type::Integer)
    return {};
  const Polynomial &lhs = expand(condition->operands[0]);
  Polynomial excess = subtract(lhs, expand(condition->operands[1]));
  auto allows = [&](int sign) { return compare(condition->op, sign, 0) == holds; };
  int64_t strict = allows(0) ? 0 : 1;
  std::vector<Polynomial> facts;
  if (!allows(-1))
    facts.push_back(add(-strict, excess));
  if (!allows(1))
    facts.push_back(subtract(-strict, excess));
  return facts;
}

bool Algebra::proves(const Polynomial &claim, const std::vector<Polynomial> &facts) {
  return eliminate(claim, facts) || std::ranges::any_of(facts, [&](const Polynomial &fact) {
           return eliminate(subtract(claim, fact), {});
         });
}

bool Algebra::provesEqual(const Node *lhs, const Node *rhs) {
  if (lhs == rhs)
    return true;
  const Polynomial &left = expand(lhs);
  Polynomial difference = subtract(left, expand(rhs));
  return proves(difference) && proves(subtract(0, difference));
}

bool Algebra::provesInside(const Node *position, const Node *extent,
                           const std::vector<Polynomial> &facts) {
  if ((position->op == Op::Index || position->op == Op::Clamp) &&
      position->operands.back() == extent)
    return true;
  const Polynomial &place = expand(position);
  return proves(place, facts) && proves(subtract(add(expand(extent), -1), place), facts);
}

const Node *Algebra::clamp(const Node *position, const Node *extent,
                           const std::vector<Polynomial> &facts) {
  return provesInside(position, extent, facts) ? position
                                               : graph.apply(Op::Clamp, {position, extent});
}

bool Algebra::eliminate(const Polynomial &claim, const std::vector<Polynomial> &facts) {
  llvm::SaveAndRestore deeper(proofDepth, proofDepth + 1);
  graph.spend(1 + claim.terms.size());
  if (proofDepth > kMaxNesting)
    return false;
  Nodes atoms = claim.atoms();
  if (atoms.empty())
    return claim.terms.empty() || claim.terms.begin()->second > 0;

  // Among integers, 2*p + 1 >= 0 says no more than p >= 0.
  int64_t common = 0;
  for (const auto &[product, coefficient] : claim.terms)
    if (!product.empty())
      common = llvm::isInt<63>(coefficient) ? std::gcd(common, coefficient) : 1;
  if (common > 1) {
    Polynomial reduced;
    for (const auto &[product, coefficient] : claim.terms)
      if (int64_t part = llvm::divideFloorSigned(coefficient, common))
        reduced.terms[product] = part;
    return eliminate(reduced, facts);
  }

  // The newest atom is inside no other, so its bounds bring in only older ones.
  const Node *atom = atoms.back();
  auto [slope, rest] = claim.divide(atom);
  auto at = [&](const Polynomial &value) { return add(multiply(slope, value), rest); };

  if (atom->op == Op::Select) {
    return std::ranges::all_of(std::array{true, false}, [&](bool holds) {
      std::vector<Polynomial> known = factsOf(atom->operands[0], holds);
      llvm::append_range(known, facts);
      return proves(at(expand(atom->operands[holds ? 1 : 2])), known);
    });
  }

  bool rises = eliminate(slope, {});
  if (!rises && !eliminate(subtract(0, slope), {}))
    return false;
  switch (atom->op) {
  case Op::Size:
    return rises && eliminate(at(1), facts);
  case Op::Index:
  case Op::Clamp:
    return eliminate(at(rises ? 0 : add(expand(atom->operands.back()), -1)), facts);
  case Op::Div: {
    // With q = a/d: a - (d - 1) <= d*q <= a. An integer p is not negative if d*p + (d - 1) is not.
    const Polynomial &dividend = expand(atom->operands[0]);
    const Polynomial &divisor = expand(atom->operands[1]);
    Polynomial slack = add(divisor, -1);
    Polynomial scaled = multiply(slope, rises ? subtract(dividend, slack) : dividend);
    scaled = add(add(scaled, multiply(rest, divisor)), slack);
    return proves(scaled, facts) || (rises && proves(dividend, facts) && eliminate(rest, facts));
  }
  default:
    return false;
  }
}

} // namespace octile::dsl
