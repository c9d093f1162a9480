// Carries conditions down from a store to the clamps and the reads below it.

#include "dsl/expand/Context.h"

#include "llvm/ADT/STLExtras.h"

namespace octile::dsl {

Context::Context(const Definitions &definitions, Algebra &algebra) : algebra(algebra) {
  for (const Definition &definition : definitions)
    isSensitive.push_back(!definition.ownership.empty() || hasUseFor(definition.value));
}

/// Whether conditions can simplify anything in `node`.
bool Context::hasUseFor(const Node *node) {
  if (auto found = uses.find(node); found != uses.end())
    return found->second;
  bool result = node->op == Op::Clamp || (node->op == Op::Read && isSensitive[node->symbol]) ||
                llvm::any_of(llvm::concat<const Node *const>(node->operands, node->conditions),
                             [&](const Node *use) { return hasUseFor(use); });
  return uses[node] = result;
}

/// Those of `conditions` that bear on `indices`, directly or through one another.
static Nodes bearingOn(Nodes indices, const Nodes &conditions) {
  Nodes found;
  size_t before = 0;
  do {
    before = found.size();
    for (const Node *condition : conditions) {
      if (condition->indices.empty() || overlap(condition->indices, indices)) {
        found = unite(found, {condition});
        indices = unite(indices, condition->indices);
      }
    }
  } while (found.size() != before);
  return found;
}

/// Adds the comparisons of positions that hold wherever `guard` does.
static Nodes withGuard(Nodes known, const Node *guard) {
  for (const Node *part : reachableFrom({guard}, [](const Node *it) { return it->op != Op::And; }))
    if (isComparison(part->op) && part->operands[0]->type == Type::Integer && !part->readsMemory)
      known.push_back(part);
  return known;
}

const Node *Context::refine(const Node *node, const Nodes &known) {
  if (!hasUseFor(node))
    return node;
  algebra.graph.spend(1 + known.size());
  if (const Node *result = refined[known].lookup(node))
    return result;
  const Node *result = refineOnce(node, known);
  return refined[known][node] = result;
}

const Node *Context::refineOnce(const Node *node, const Nodes &known) {
  Graph &graph = algebra.graph;
  Node copy = *node;
  Nodes inside = known;
  if (isReduction(node->op)) {
    // Inside it, its indices take other values than those that the conditions are about.
    std::erase_if(inside, [&](auto *condition) { return overlap(condition->indices, node->over); });
    for (const Node *&condition : copy.conditions)
      condition = refine(condition, inside);
    llvm::append_range(inside, copy.conditions);
  }
  for (auto [place, operand] : llvm::enumerate(copy.operands))
    operand =
        refine(operand,
               node->op == Op::Select && place == 1 ? withGuard(inside, copy.operands[0]) : inside);

  if (node->op == Op::Clamp) {
    std::vector<Polynomial> facts;
    for (const Node *condition : known)
      llvm::append_range(facts, algebra.factsOf(condition));
    return algebra.clamp(copy.operands[0], copy.operands[1], facts);
  }
  if (node->op == Op::Read && !node->isLookup && isSensitive[node->symbol])
    copy.conditions = bearingOn(indicesOf(copy.operands), known);
  return graph.make(std::move(copy));
}

} // namespace octile::dsl
