// The rules that make "combine all points that land on one element" precise.

#include "dsl/check/Points.h"

#include "dsl/check/Coverage.h"
#include "dsl/check/Scans.h"
#include "dsl/kernel/Error.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace octile::dsl {

/// Repeats `step` until it adds nothing to `set`.
static void growToFixedPoint(const Nodes &set, llvm::function_ref<void()> step) {
  size_t before = 0;
  do {
    before = set.size();
    step();
  } while (set.size() != before);
}

/// For an equality with a bare index on one side, for which `accepts` holds: that index, and the
/// other side.
static std::pair<const Node *, const Node *>
matchEquality(const Node *condition, llvm::function_ref<bool(const Node *, const Node *)> accepts) {
  for (size_t side = 0; condition->op == Op::Equal && side < 2; ++side) {
    const Node *index = condition->operands[side];
    const Node *value = condition->operands[1 - side];
    if (index->op == Op::Index && !value->dependsOn(index) && accepts(index, value))
      return {index, value};
  }
  return {};
}

/// Puts `value` for `index` in `conditions`. The equality of the two, at `place`, becomes the
/// condition that `value` is one of the index's values.
static void eliminateIndex(std::vector<Condition> &conditions, size_t place, const Node *index,
                           const Node *value, Graph &graph) {
  graph.here = conditions[place].node->location;
  graph.spend(conditions.size());
  conditions.push_back(conditions[place]);
  conditions[place].node = graph.apply(Op::GreaterEqual, {value, graph.integer(0)});
  conditions.back().node = graph.apply(Op::Less, {value, index->extent()});
  for (Condition &condition : conditions) {
    condition.node = substitute(condition.node, index, value, graph);
    if (includes(condition.idle, {index}))
      condition.idle = unite(subtract(condition.idle, {index}), value->indices);
  }
}

static void appendOnce(Nodes &nodes, const Node *node) {
  if (!llvm::is_contained(nodes, node))
    nodes.push_back(node);
}

static bool restatesExtent(const Node *condition) {
  return condition->op == Op::Less && condition->operands[0]->op == Op::Index &&
         condition->operands[0]->extent() == condition->operands[1];
}

static int64_t blockOf(const Node *quotient) {
  bool isBlock = quotient->op == Op::Div && quotient->operands[1]->op == Op::Constant;
  return isBlock ? static_cast<int64_t>(quotient->operands[1]->value) : 0;
}

/// The indices that a loaded subscript tells, as far as its positions do not collide. A quotient
/// names blocks, so it tells only those that its loads are read with.
static Nodes indicesPositionedBy(const Node *subscript) {
  if (!subscript->readsMemory || subscript->op != Op::Div)
    return subscript->readsMemory ? subscript->indices : Nodes();
  Nodes indices;
  for (const Node *node : reachableFrom({subscript}))
    if (node->op == Op::Load || node->op == Op::Read)
      indices = unite(indices, node->indices);
  return indices;
}

Points::Points(Nodes subscripts, std::vector<Condition> comparisons, Nodes subscripted,
               bool accumulates, const Definitions &earlier, Algebra &algebra)
    : left(std::move(subscripts)), conditions(std::move(comparisons)),
      subscripted(std::move(subscripted)), accumulates(accumulates), earlier(earlier),
      algebra(algebra), keys(left), leftIndices(indicesOf(left)) {
  for (const Node *subscript : left) {
    keys.push_back(algebra.collapse(algebra.expand(subscript)));
    positioned = unite(positioned, indicesPositionedBy(subscript));
  }
  pinIndices();
  mayCollide = !includes(pinned, positioned);

  // An equality needs no search for the owner, so it goes ahead of a range.
  while (equateOwner()) {
  }
  do {
    findRanges();
    fixOwners();
    pinIndices();
  } while (equateOwner());
  releaseStraddlingOwners();
  for (const Node *subscript : left)
    keys.push_back(withoutOffset(subscript));
}

/// Under `where e == expert[m]`, with `m` whole on the left and `e` not, `e` stands for
/// `expert[m]`.
bool Points::equateOwner() {
  Nodes known = unite(leftIndices, fixed);
  auto isTied = [&](const Node *index, const Node *value) {
    return !includes(known, {index}) && includes(known, value->indices) &&
           !findFreeIndex(value, unite(unite(pinned, fixed), positioned));
  };
  for (size_t place = 0; place < conditions.size(); ++place) {
    if (auto [index, value] = matchEquality(conditions[place].node, isTied); index) {
      findRanges();
      for (const Range &range : ranges)
        if (range.member == index)
          ownersOfEquated = unite(ownersOfEquated, {range.owner});
      fixed = unite(fixed, ownersOfEquated);
      eliminateIndex(conditions, place, index, value, algebra.graph);
      equalities[index] = value;
      return true;
    }
  }
  return false;
}

void Points::findRanges() {
  struct Sides {
    bool below = false, above = false;
    int64_t alignment = 1;
  };
  llvm::MapVector<std::pair<const Node *, const Node *>, Sides> found;
  for (const Condition &condition : conditions) {
    std::vector<Polynomial> facts = algebra.factsOf(condition.node);
    if (facts.size() != 1)
      continue;
    Nodes loaded;
    Nodes plain;
    for (const Node *atom : facts[0].atoms()) {
      Nodes &indices = atom->readsMemory ? loaded : plain;
      indices = unite(indices, atom->indices);
    }
    auto alignmentOf = [&](const Node *member) {
      int64_t alignment = 0;
      for (const auto &[product, coefficient] : facts[0].terms) {
        bool isLoad = product.size() == 1 && product[0]->op == Op::Load;
        int64_t multiple = isLoad ? algebra.graph.kernel.tensors[product[0]->symbol].multiple : 1;
        if (product != Nodes{member} || coefficient != 1)
          alignment = std::gcd(alignment, indicesOf(product) == Nodes{member} ? 1
                                          : multiple > 1                      ? multiple
                                                                              : coefficient);
      }
      return alignment;
    };
    for (const auto &[product, coefficient] : facts[0].terms) {
      if (std::ranges::any_of(product, &Node::readsMemory))
        continue;
      for (const Node *member : indicesOf(product)) {
        for (const Node *owner : subtract(loaded, plain)) {
          Sides &sides = found[{owner, member}];
          (coefficient > 0 ? sides.below : sides.above) = true;
          if (coefficient > 0)
            sides.alignment = alignmentOf(member);
        }
      }
    }
  }
  ranges.clear();
  for (auto [pair, sides] : found)
    if (sides.below && sides.above)
      ranges.push_back({pair.first, pair.second, sides.alignment});
}

void Points::fixOwners() {
  growToFixedPoint(fixed, [&] {
    algebra.graph.spend(ranges.size());
    for (const Range &range : ranges)
      if (includes(unite(leftIndices, fixed), {range.member}))
        fixed = unite(fixed, {range.owner});
  });
}

void Points::releaseStraddlingOwners() {
  Nodes told = unite(unite(pinned, positioned), fixed);
  auto tellsOwner = [&](const Range &range) {
    return includes(told, {range.member}) || std::ranges::any_of(left, [&](const Node *subscript) {
             const Node *key = withoutOffset(subscript);
             return blockOf(key) > 0 && key->operands[0] == range.member &&
                    range.alignment % blockOf(key) == 0;
           });
  };
  straddling = subtract(fixed, unite(leftIndices, ownersOfEquated));
  for (const Range &range : llvm::make_filter_range(ranges, tellsOwner))
    straddling = subtract(straddling, {range.owner});
  fixed = subtract(fixed, straddling);
  // An owner that is itself on the left in blocks is combined like any other such index.
  std::erase_if(fixed, [&](const Node *owner) {
    return includes(subtract(leftIndices, positioned), {owner}) &&
           llvm::all_of(left, [&](const Node *subscript) {
             return !subscript->dependsOn(owner) || withoutOffset(subscript)->op == Op::Div;
           });
  });
}

Substitution Points::broughtOwners() const {
  Substitution owners = equalities;
  for (auto [index, value] : blockEqualities)
    owners[index] = value;
  return owners;
}

Nodes Points::rangeOwners() const {
  Nodes owners;
  for (const Range &range : ranges)
    owners = unite(owners, {range.owner});
  return owners;
}

void Points::pinIndices() {
  for (const Digits &digits : digitsIn(left, algebra))
    pinned = unite(pinned, {digits.index});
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
  return std::ranges::any_of(keys, [&](const Node *key) {
    return key == node ||
           (blockOf(key) > 0 && blockOf(node) > 0 && key->operands[0] == node->operands[0] &&
            blockOf(node) % blockOf(key) == 0);
  });
}

/// The indices that a reduction combines, if its operand is written with those `mentioned`.
Nodes Points::findCombined(const Nodes &mentioned) const {
  // Under `+=`, the points of a loaded position each add a value of their own.
  Nodes settled = unite(unite(pinned, fixed), accumulates ? positioned : Nodes());
  Nodes over = subtract(mentioned, settled);
  if (over.empty())
    over = subtract(leftIndices, settled);
  // `sum(1)` counts the points of a block, or those that conditions give to the element.
  for (bool takesAny : {false, true})
    if (mentioned.empty() && (!takesAny || over.empty()))
      for (const Condition &condition : conditions)
        if (takesAny || overlap(condition.indices(), subtract(settled, fixed)) ||
            overlap(condition.indices(), pinned))
          over = unite(over, subtract(condition.indices(), settled));

  growToFixedPoint(over, [&] {
    for (const Node *subscript : left)
      if (overlap(subscript->indices, over))
        over = unite(over, subtract(subscript->indices, settled));
    // Points of several owners meet in one element, unless the left-hand side tells them apart.
    for (const Range &range : ranges)
      if (includes(over, {range.member}) && !includes(leftIndices, {range.owner}))
        over = unite(over, {range.owner});
    auto isOwner = [&](const Node *index, const Node *value) {
      return includes(subtract(subscripted, unite(leftIndices, settled)), {index}) &&
             overlap(value->indices, over) && includes(unite(over, settled), value->indices);
    };
    for (const Condition &condition : conditions)
      if (const Node *owner = matchEquality(condition.node, isOwner).first)
        over = unite(over, {owner});
  });
  return over;
}

const Node *Points::reduce(Op op, const Node *value, const Nodes &mentioned) {
  Graph &graph = algebra.graph;
  graph.spend(conditions.size() + ranges.size());
  Nodes over = findCombined(mentioned);
  if (over.empty())
    throw SpecError(graph.here,
                    "this reduction has nothing to combine: each left-hand element has one point")
        .note("a reduction combines the indices in it that are not on the left, and an inner one "
              "takes them first; to keep an index, reduce into a temporary such as 'r[m]'");

  Node reduction{.op = op, .type = value->type, .location = graph.here};
  for (const Node *subscript : left)
    if (overlap(subscript->indices, over))
      reduction.within.push_back(withoutOffset(subscript));
  Nodes bound = unite(over, unite(leftIndices, fixed));
  std::vector<Condition> limits;
  for (Condition &condition : conditions) {
    if (overlap(condition.indices(), over) && includes(bound, condition.indices())) {
      condition.isUsed = true;
      limits.push_back(condition);
    }
  }

  // An index that equals a value of the others has one value at most, so it takes no loop.
  for (size_t place = 0; place < limits.size(); ++place) {
    auto [index, equal] = matchEquality(limits[place].node, [&](auto *side, auto *other) {
      return includes(subtract(over, leftIndices), {side}) && overlap(other->indices, over);
    });
    if (!index)
      continue;
    eliminateIndex(limits, place, index, equal, graph);
    value = substitute(value, index, equal, graph);
    over = subtract(over, {index});
  }

  reduction.operands = {value};
  reduction.over = over;
  for (const Condition &limit : limits)
    if (!restatesExtent(limit.node) || !value->dependsOn(limit.node->operands[0]))
      appendOnce(reduction.conditions, limit.node);
  hoistOrder(reduction, graph);
  return graph.make(std::move(reduction));
}

/// Under `where e == expert[m]`, a block of `m` has no one `e`, but its points need one.
void Points::equateWithinBlocks() {
  Nodes bound = unite(unite(leftIndices, fixed), straddling);
  auto isTied = [&](const Node *index, const Node *value) {
    return !includes(bound, {index}) && includes(bound, value->indices);
  };
  for (size_t place = 0; place < conditions.size(); ++place) {
    if (auto [index, value] = matchEquality(conditions[place].node, isTied); index) {
      eliminateIndex(conditions, place, index, value, algebra.graph);
      blockEqualities[index] = value;
    }
  }
}

Nodes Points::storeConditions() {
  Graph &graph = algebra.graph;
  Nodes result;
  Nodes bound = unite(unite(leftIndices, fixed), straddling);
  // Each range that meets a block would add into it, so one test stands for them all.
  if (accumulates && !straddling.empty()) {
    Nodes blocked = unite(subtract(leftIndices, unite(pinned, positioned)), straddling);
    const Node *any = reduce(Op::Max, graph.constant(Type::Number, 1), blocked);
    result.push_back(graph.apply(Op::Greater, {any, graph.constant(Type::Number, 0)}));
    bound = subtract(bound, any->over);
  }
  for (Condition &condition : conditions) {
    graph.spend(result.size());
    if (includes(bound, condition.indices())) {
      condition.isUsed = true;
      if (!restatesExtent(condition.node))
        appendOnce(result, condition.node);
    }
  }
  return result;
}

/// Whether it bounds one left-hand index by a value that is loaded with others.
bool Points::isMask(const Condition &condition) const {
  auto bounds = [](const Node *limit, const Node *index) {
    return index->op == Op::Index && limit->readsMemory && !limit->indices.empty() &&
           !limit->dependsOn(index);
  };
  const Nodes &sides = condition.node->operands;
  return isOrder(condition.node->op) &&
         (bounds(sides[0], sides[1]) || bounds(sides[1], sides[0])) &&
         llvm::all_of(condition.written,
                      [&](const Node *index) { return llvm::is_contained(left, index); });
}

void Points::describe(Definition &definition, const Nodes &named) {
  definition.parameters = leftIndices;
  equateWithinBlocks();
  // A `where` does not limit a temporary that is computed wherever it is read.
  if (definition.tensor || definition.hasLoadedPosition())
    definition.conditions = storeConditions();

  Nodes settled = unite(unite(pinned, fixed), positioned);
  Nodes owners = subtract(fixed, leftIndices);
  for (const Node *index : equalities.keys())
    owners = unite(owners, {index});
  owners = subtract(owners, subtract(owners, unite(named, definition.value->indices)));
  // An owner that is found through another needs that one's conditions too.
  growToFixedPoint(owners, [&] {
    for (const Condition &condition : conditions) {
      if (overlap(condition.written, owners) &&
          includes(unite(leftIndices, fixed), condition.indices())) {
        appendOnce(definition.ownership, condition.node);
        owners = unite(owners, subtract(condition.written, leftIndices));
      }
    }
  });
  definition.owners = subtract(indicesOf(definition.ownership), leftIndices);
  for (const Condition &condition : conditions)
    if (!definition.hasLoadedPosition() && isMask(condition))
      appendOnce(definition.masks, condition.node);

  definition.points = subtract(settled, subtract(fixed, leftIndices));
  definition.mayCollide = mayCollide;
  definition.isScatter = !includes(unite(pinned, fixed), positioned);
}

/// An index that `value` depends on other than through the `settled` ones and the keys.
const Node *Points::findFreeIndex(const Node *value, const Nodes &settled) {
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
    if (node->op == Op::Read) {
      // An element is the same for all the points of its block.
      const Definition &read = earlier[node->symbol];
      for (const Node *part : llvm::concat<const Node *const>(read.subscripts, read.points))
        pending.push_back(substitute(part, read.positionsIn(node), algebra.graph));
      continue;
    }
    if (!isReduction(node->op)) {
      llvm::append_range(pending, node->operands);
      continue;
    }
    llvm::append_range(pending, node->within);
    for (const Node *inner : llvm::concat<const Node *const>(node->operands, node->conditions))
      if (const Node *free = findFreeIndex(inner, unite(settled, node->over)))
        return free;
  }
  return nullptr;
}

void Points::checkSingleValued(const Node *value, Location location) {
  // Only the caller knows whether loaded positions collide.
  const Node *free = findFreeIndex(value, unite(unite(pinned, fixed), positioned));
  if (!free)
    return;
  std::string name = quote(free->name);
  if (includes(straddling, {free}))
    throw SpecError(location, "a left-hand block may meet the ranges of several " + name)
        .note("if the ranges start on blocks, say so: 'begin: i32[E] multiple 128'");
  for (const Node *subscript : left)
    if (subscript->dependsOn(free))
      throw SpecError(location, "several values of " + name + " land on one element of " +
                                    quote(algebra.graph.spell(subscript)))
          .note("combine them with sum(...) or max(...)");
  throw SpecError(location,
                  "index " + name + " is not on the left, inside a sum or max, or fixed by a where")
      .note("to add over " + name + ", wrap the expression in sum(...)");
}

} // namespace octile::dsl
