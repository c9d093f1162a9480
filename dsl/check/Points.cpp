// The rules that make "combine all points that land on one element" precise.

#include "dsl/check/Points.h"

#include "dsl/Error.h"

#include "llvm/ADT/MapVector.h"

namespace octile::dsl {

/// Repeats `step` until it adds nothing to `set`.
static void growToFixedPoint(const Nodes &set, llvm::function_ref<void()> step) {
  size_t before = 0;
  do {
    before = set.size();
    step();
  } while (set.size() != before);
}

Points::Points(Nodes subscripts, Nodes comparisons, Algebra &algebra)
    : left(std::move(subscripts)), conditions(std::move(comparisons)), algebra(algebra), keys(left),
      leftIndices(indicesOf(left)) {
  for (const Node *subscript : left)
    keys.push_back(algebra.collapse(algebra.expand(subscript)));
  findRanges();
  fixOwners();
  pinIndices();
  for (const Node *subscript : left)
    keys.push_back(withoutOffset(subscript));
}

void Points::findRanges() {
  constexpr unsigned kBelow = 1;
  constexpr unsigned kAbove = 2;
  llvm::MapVector<std::pair<const Node *, const Node *>, unsigned> sides;
  for (const Node *condition : conditions) {
    std::vector<Polynomial> facts = algebra.factsOf(condition);
    if (facts.size() != 1)
      continue;
    Nodes loaded;
    Nodes plain;
    for (const Node *atom : facts[0].atoms()) {
      Nodes &indices = atom->readsMemory ? loaded : plain;
      indices = unite(indices, atom->indices);
    }
    for (const auto &[product, coefficient] : facts[0].terms)
      if (std::ranges::none_of(product, &Node::readsMemory))
        for (const Node *member : indicesOf(product))
          for (const Node *owner : subtract(loaded, plain))
            sides[{owner, member}] |= coefficient > 0 ? kBelow : kAbove;
  }
  for (auto [pair, bounded] : sides)
    if (bounded == (kBelow | kAbove))
      ranges.push_back({pair.first, pair.second});
}

void Points::fixOwners() {
  growToFixedPoint(fixed, [&] {
    algebra.graph.spend(ranges.size());
    for (auto [owner, member] : ranges)
      if (includes(unite(leftIndices, fixed), {member}))
        fixed = unite(fixed, {owner});
  });
}

void Points::pinIndices() {
  growToFixedPoint(pinned, [&] {
    for (const Node *subscript : left)
      if (const Node *index = findDominantIndex(subscript))
        pinned = unite(pinned, {index});
  });
}

/// An open index whose smallest step moves the subscript further than all the other open ones can,
/// like `h` in `h*D + d`. With a single open index, any step will do.
const Node *Points::findDominantIndex(const Node *subscript) {
  if (subscript->op == Op::Index)
    return subscript;
  const Polynomial &sum = algebra.expand(subscript);
  std::vector<std::pair<const Node *, Polynomial>> steps;
  for (const Node *atom : sum.atoms()) {
    bool isWhole = atom == algebra.collapse(sum);
    if (includes(unite(pinned, fixed), atom->indices) || (!isWhole && isKey(atom)))
      continue;
    Polynomial step = sum.divide(atom).first;
    if (atom->op != Op::Index || !indicesOf(step.atoms()).empty())
      return nullptr;
    if (!algebra.proves(step))
      step = algebra.subtract(0, step);
    if (!algebra.proves(step))
      return nullptr;
    steps.emplace_back(atom, step);
  }
  for (const auto &[index, step] : steps) {
    Polynomial margin = algebra.add(step, -1);
    for (const auto &[other, otherStep] : steps)
      if (other != index)
        margin = algebra.subtract(
            margin, algebra.multiply(otherStep, algebra.add(algebra.expand(other->extent()), -1)));
    if (algebra.proves(margin))
      return index;
  }
  return nullptr;
}

/// The part of a subscript that tells blocks apart: `t/128` in `first[e] + 2 * (t/128)`.
const Node *Points::withoutOffset(const Node *subscript) const {
  Nodes settled = unite(pinned, fixed);
  for (size_t side = 0; side < subscript->operands.size(); ++side) {
    const Node *other = subscript->operands[side];
    bool isOffset =
        (subscript->op == Op::Add || subscript->op == Op::Sub) && includes(settled, other->indices);
    bool isStep = subscript->op == Op::Mul && other->op == Op::Constant && other->value != 0;
    if (isOffset || isStep)
      return withoutOffset(subscript->operands[1 - side]);
  }
  return subscript;
}

/// Whether `node` is a left-hand subscript, or a coarser block of one.
bool Points::isKey(const Node *node) const {
  auto blockOf = [](const Node *quotient) {
    bool isBlock = quotient->op == Op::Div && quotient->operands[1]->op == Op::Constant;
    return isBlock ? static_cast<int64_t>(quotient->operands[1]->value) : 0;
  };
  return std::ranges::any_of(keys, [&](const Node *key) {
    return key == node ||
           (blockOf(key) > 0 && blockOf(node) > 0 && key->operands[0] == node->operands[0] &&
            blockOf(node) % blockOf(key) == 0);
  });
}

const Node *Points::reduce(Op op, const Node *value, const Nodes &mentioned) {
  Graph &graph = algebra.graph;
  graph.spend(conditions.size() + ranges.size());
  Nodes settled = unite(pinned, fixed);
  Nodes over = subtract(mentioned, settled);
  // `sum(1)` counts the points of a block or of a range.
  if (over.empty() && mentioned.empty())
    over = subtract(unite(leftIndices, indicesOf(conditions)), settled);
  if (over.empty())
    over = subtract(leftIndices, settled);
  if (over.empty())
    throw SpecError(graph.here, llvm::Twine(op == Op::Sum ? "'sum'" : "'max'") +
                                    " has nothing to combine: each left-hand element has one point")
        .note("a reduction combines the indices in it that are not on the left, and an inner one "
              "takes them first; to keep an index, reduce into a temporary such as 'r[m]'");

  growToFixedPoint(over, [&] {
    for (const Node *subscript : left)
      if (overlap(subscript->indices, over))
        over = unite(over, subtract(subscript->indices, settled));
    // Points of several ranges meet in one element, unless the left-hand side tells them apart.
    for (auto [owner, member] : ranges)
      if (includes(over, {member}) && !includes(leftIndices, {owner}))
        over = unite(over, {owner});
  });

  Node reduction{.op = op, .type = Type::Number, .operands = {value}, .over = over};
  reduction.location = graph.here;
  for (const Node *subscript : left)
    if (overlap(subscript->indices, over))
      reduction.within.push_back(withoutOffset(subscript));
  Nodes bound = unite(over, unite(leftIndices, fixed));
  for (const Node *condition : conditions)
    if (overlap(condition->indices, over) && includes(bound, condition->indices))
      reduction.conditions.push_back(condition);
  used.insert_range(reduction.conditions);
  return graph.make(std::move(reduction));
}

Nodes Points::storeConditions() {
  Nodes result;
  for (const Node *condition : conditions)
    if (includes(unite(leftIndices, fixed), condition->indices))
      result.push_back(condition);
  used.insert_range(result);
  return result;
}

/// An index that `value` depends on other than through the `settled` ones and the keys.
const Node *Points::findLooseIndex(const Node *value, const Nodes &settled) {
  llvm::DenseSet<const Node *> seen;
  Nodes pending = {value};
  while (!pending.empty()) {
    const Node *node = pending.back();
    pending.pop_back();
    algebra.graph.spend();
    if (includes(settled, node->indices) || isKey(node) || !seen.insert(node).second)
      continue;
    if (node->op == Op::Index)
      return node;
    if (!isReduction(node->op)) {
      llvm::append_range(pending, node->operands);
      continue;
    }
    llvm::append_range(pending, node->within);
    for (const Node *inner : llvm::concat<const Node *const>(node->operands, node->conditions))
      if (const Node *loose = findLooseIndex(inner, unite(settled, node->over)))
        return loose;
  }
  return nullptr;
}

void Points::checkSingleValued(const Node *value, Location location) {
  // Only the caller knows whether loaded positions collide. If they do, one of the values stays.
  Nodes settled = unite(pinned, fixed);
  for (const Node *subscript : left)
    if (subscript->readsMemory && subscript->op != Op::Div)
      settled = unite(settled, subscript->indices);

  const Node *loose = findLooseIndex(value, settled);
  if (!loose)
    return;
  std::string name = quote(loose->name);
  for (const Node *subscript : left)
    if (subscript->dependsOn(loose))
      throw SpecError(location, "several values of " + name + " land on one element of " +
                                    quote(algebra.graph.spell(subscript)))
          .note("combine them with sum(...) or max(...)");
  throw SpecError(location,
                  "index " + name + " is not on the left, inside a sum or max, or fixed by a where")
      .note("to add over " + name + ", wrap the expression in sum(...)");
}

} // namespace octile::dsl
