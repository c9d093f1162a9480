// An operand changes at every step of the sum, and has an index that another one lacks.

#include "dsl/expand/Operands.h"

#include "llvm/ADT/DenseMap.h"

namespace octile::dsl {

/// The indices that a subscript adds up, as `begin[e] + j` and `2 * j` do `j`. `k/128` has none.
static Nodes addedIndices(const Node *subscript) {
  Nodes indices;
  for (const Node *node : reachableFrom({subscript}, [&](const Node *node) {
         bool isStep = node->op == Op::Mul && subscript->indices.size() == 1;
         return node->op != Op::Add && node->op != Op::Sub && node->op != Op::Clamp && !isStep;
       }))
    if (node->op == Op::Index)
      indices = unite(indices, {node});
  return indices;
}

static Nodes addedIndicesOf(const Node *element) {
  Nodes indices;
  for (const Node *subscript : element->subscripts())
    indices = unite(indices, addedIndices(subscript));
  return indices;
}

namespace {
enum class Change : uint8_t { Never, ByBlocks, AtEachStep };
} // namespace

/// How often a value changes along an index. The expert `b[expert[m/128], n, k]` does so by blocks.
static Change changeOf(const Node *value, const Node *index) {
  if (!value->dependsOn(index))
    return Change::Never;
  Nodes undivided = reachableFrom({value}, [](const Node *node) {
    return node->op == Op::Div && node->operands[1]->op == Op::Constant;
  });
  return llvm::is_contained(undivided, index) ? Change::AtEachStep : Change::ByBlocks;
}

/// The parts of a value that are neither inside a reduction nor inside a subscript.
static Nodes surfaceOf(const Node *value) {
  return reachableFrom({value}, [](const Node *node) {
    return isReduction(node->op) || node->op == Op::Load || node->op == Op::Stored ||
           node->op == Op::Lookup || node->op == Op::Read;
  });
}

Operands::Operands(const Definitions &definitions, const Kernel &kernel) : kernel(kernel) {
  for (const Definition &definition : definitions)
    isFp8Data.push_back(
        llvm::any_of(surfaceOf(definition.value), [&](auto *node) { return readsFp8(node); }));
}

bool Operands::readsFp8(const Node *node) const {
  if (node->op == Op::Read)
    return isFp8Data[node->symbol];
  return isFp8(kernel.formatOf(node));
}

std::vector<Operands::Operand> Operands::of(const Node *reduction) const {
  if (reduction->op != Op::Sum || reduction->type != Type::Number)
    return {};
  Nodes candidates = surfaceOf(reduction->operands[0]);
  std::erase_if(candidates, [&](const Node *node) {
    return !readsFp8(node) || !overlap(addedIndicesOf(node), reduction->over);
  });
  std::vector<Operand> operands;
  for (const Node *node : candidates) {
    const Node *row = nullptr;
    const Node *gathered = nullptr;
    for (const Node *subscript : node->subscripts()) {
      for (const Node *index : subtract(addedIndices(subscript), reduction->over))
        if (llvm::any_of(candidates,
                         [&](auto *other) { return !includes(addedIndicesOf(other), {index}); }))
          row = index;
      for (const Node *index : subtract(subscript->indices, reduction->over))
        if (subscript->readsMemory && llvm::any_of(candidates, [&](auto *other) {
              return changeOf(other, index) < changeOf(subscript, index);
            }))
          gathered = index;
    }
    if (row || gathered)
      operands.push_back({node, row ? row : gathered, /*isGathered=*/!row});
  }
  return operands.size() < 2 ? std::vector<Operand>() : operands;
}

void padOperands(Definitions &definitions, Graph &graph) {
  Operands operands(definitions, graph.kernel);
  using Rewrites = llvm::DenseMap<const Node *, const Node *>;
  auto rewrite = [&](auto &rewrite, const Node *node, Rewrites &done) -> const Node * {
    if (const Node *known = node->readsMemory ? done.lookup(node) : node)
      return known;
    Rewrites inside;
    std::vector<Operands::Operand> pair = operands.of(node);
    // TMA does not bring gathered rows, and nothing in their matmul is padded.
    if (llvm::any_of(pair, [](const auto &operand) { return operand.isGathered; }))
      pair.clear();
    for (auto [operand, row, isGathered] : pair) {
      Node padded = *operand;
      for (auto [axis, subscript] : llvm::enumerate(operand->operands))
        if (operand->op == Op::Load && subscript->readsMemory &&
            overlap(addedIndices(subscript), unite(node->over, {row})))
          padded.paddedAxes |= 1U << axis;
      if (padded.paddedAxes != 0)
        inside[operand] = graph.make(std::move(padded));
    }
    Rewrites &scope = inside.empty() ? done : inside;
    const Node *result =
        graph.rebuild(node, [&](const Node *use) { return rewrite(rewrite, use, scope); });
    return done[node] = result;
  };
  for (Definition &definition : definitions) {
    graph.here = definition.location;
    Rewrites done;
    definition.value = rewrite(rewrite, definition.value, done);
  }
}

} // namespace octile::dsl
