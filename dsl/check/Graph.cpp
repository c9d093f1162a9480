// Hash-consing and constant folding of nodes.

#include "dsl/check/Graph.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <bit>

using llvm::Twine;

namespace octile::dsl {

size_t Graph::Hash::operator()(const Node *node) const {
  return llvm::hash_combine(node->op, std::bit_cast<uint64_t>(node->value), node->symbol,
                            node->name, llvm::hash_combine_range(node->operands),
                            llvm::hash_combine_range(node->over));
}

bool Graph::Equal::operator()(const Node *lhs, const Node *rhs) const {
  auto fields = [](const Node *node) {
    return std::tie(node->op, node->type, node->symbol, node->paddedAxes, node->isLookup,
                    node->name, node->operands, node->over, node->within, node->conditions);
  };
  // By bits, since 0 and -0 are different constants.
  return fields(lhs) == fields(rhs) &&
         std::bit_cast<uint64_t>(lhs->value) == std::bit_cast<uint64_t>(rhs->value);
}

static bool overflows(Op op, int64_t lhs, int64_t rhs) {
  return (op == Op::Add && !llvm::isInt<32>(lhs + rhs)) ||
         (op == Op::Sub && !llvm::isInt<32>(lhs - rhs)) ||
         (op == Op::Mul && !llvm::isInt<32>(lhs * rhs));
}

void Graph::checkHostOperations(const Node *root) const {
  size_t count = 0;
  for (Nodes pending = {root}; !pending.empty();) {
    const Node *node = pending.back();
    pending.pop_back();
    llvm::append_range(pending, node->operands);
    // The manifest has no select. It writes select(c, a, b) as b + c * (a - b).
    if (node->op == Op::Select) {
      pending.push_back(node->operands[2]);
      count += 3;
    } else if (!node->operands.empty()) {
      ++count;
    }
    if (count > kMaxHostOperations)
      throw SpecError(here, "written out in full, this expression of sizes has more than " +
                                Twine(kMaxHostOperations) + " operations");
  }
}

const Node *Graph::fold(const Node &node) {
  auto is = [&](size_t operand, double value) {
    return node.operands[operand]->op == Op::Constant && node.operands[operand]->value == value;
  };
  bool isConstant = llvm::all_of(node.operands, [](auto *use) { return use->op == Op::Constant; });
  switch (node.op) {
  case Op::Constant:
  case Op::Size:
  case Op::Index:
  case Op::Load:
  case Op::Stored:
  case Op::Lookup:
  case Op::Read:
  case Op::Sum:
  case Op::Max:
    return nullptr;
  case Op::Round: {
    const Node *value = node.operands[0];
    bool isRounded = (value->op == Op::Round || value->op == Op::Lookup) &&
                     kernel.formatOf(value) == kernel.formatOf(&node);
    return isRounded ? value : nullptr;
  }
  case Op::ToNumber:
    return isConstant ? constant(Type::Number, static_cast<float>(node.operands[0]->value))
                      : nullptr;
  case Op::Negate:
    return isConstant ? constant(Type::Number, -node.operands[0]->value) : nullptr;
  case Op::Select:
    return node.operands[0]->op == Op::Constant ? node.operands[is(0, 1) ? 1 : 2] : nullptr;
  case Op::And:
  case Op::Or:
    for (size_t side : {0, 1})
      if (node.operands[side]->op == Op::Constant)
        return node.operands[is(side, node.op == Op::And ? 1 : 0) ? 1 - side : side];
    return nullptr;
  default:
    break;
  }

  // Arithmetic on numbers is left as the user wrote it.
  if (node.operands[0]->type != Type::Integer)
    return nullptr;
  if (isConstant) {
    auto lhs = static_cast<int64_t>(node.operands[0]->value);
    auto rhs = static_cast<int64_t>(node.operands[1]->value);
    // An overflow is a mistake only if the whole number is used, which `specialize` finds out.
    if (overflows(node.op, lhs, rhs))
      return nullptr;
    return constant(node.type, static_cast<double>(applyInteger(node.op, lhs, rhs)));
  }
  if (isComparison(node.op) || node.op == Op::Clamp)
    return nullptr;
  // A block that was named by its first point.
  if (const Node *dividend = node.operands[0];
      node.op == Op::Div && dividend->op == Op::Mul && dividend->operands[1] == node.operands[1])
    return dividend->operands[0];
  double identity = node.op == Op::Add || node.op == Op::Sub ? 0 : 1;
  if (is(1, identity))
    return node.operands[0];
  if (is(0, identity) && (node.op == Op::Add || node.op == Op::Mul))
    return node.operands[1];
  return nullptr;
}

const Node *Graph::make(Node node) {
  spend(1 + node.conditions.size());
  if (const Node *folded = fold(node))
    return folded;
  if (auto found = known.find(&node); found != known.end())
    return *found;

  node.id = kernel.nodes.size();
  // A Read comes with the depth of what it stands for.
  node.depth = node.op == Op::Read ? node.depth : 0;
  node.readsMemory = node.op == Op::Load || node.op == Op::Lookup || node.op == Op::Read;
  node.isOfSizes = node.type != Type::Number && node.op != Op::Index && !isReduction(node.op) &&
                   !node.readsMemory;
  for (const Node *use : llvm::concat<const Node *>(node.operands, node.within, node.conditions)) {
    node.depth = std::max(node.depth, use->depth + 1);
    node.readsMemory |= use->readsMemory;
    node.isOfSizes &= use->isOfSizes;
  }
  node.indices =
      unite(subtract(unite(indicesOf(node.operands), indicesOf(node.conditions)), node.over),
            indicesOf(node.within));

  if (node.depth > kMaxDepth)
    throw tooDeep(here);
  if (node.indices.size() > kMaxIndices)
    throw SpecError(here, "this depends on more than " + Twine(kMaxIndices) + " indices");
  if (kernel.nodes.size() == kMaxKernelNodes)
    throw SpecError(here,
                    "the kernel expands to more than " + Twine(kMaxKernelNodes) + " expressions")
        .note("look for fns or temporaries that double in size at each level");
  if (++budget.nodes > kMaxFileNodes)
    throw SpecError(here, "the spec expands to more than " + Twine(kMaxFileNodes) + " expressions")
        .note("move some of its kernels to another file");

  Node *made = kernel.nodes.emplace_back(std::make_unique<Node>(std::move(node))).get();
  if (made->op == Op::Index)
    made->indices = {made};
  known.insert(made);
  return made;
}

const Node *Graph::constant(Type type, double value) {
  return make({.op = Op::Constant, .type = type, .value = value, .location = here});
}

const Node *Graph::size(unsigned symbol) {
  return make({.op = Op::Size, .symbol = symbol, .location = here});
}

const Node *Graph::index(std::string name, const Node *extent, unsigned identity) {
  checkHostOperations(extent);
  return make({.op = Op::Index,
               .operands = {extent},
               .symbol = identity,
               .name = std::move(name),
               .location = here});
}

const Node *Graph::apply(Op op, Nodes operands) {
  Type type = operands.back()->type;
  if (isComparison(op))
    type = Type::Truth;
  else if (op == Op::ToNumber)
    type = Type::Number;
  return make({.op = op, .type = type, .operands = std::move(operands), .location = here});
}

const Node *Graph::round(const Node *value, Format format) {
  if (format == Format::F32 || isInteger(format))
    return value;
  return make({.op = Op::Round,
               .type = Type::Number,
               .operands = {value},
               .symbol = static_cast<unsigned>(format),
               .location = here});
}

const Node *Graph::rebuild(const Node *node,
                           llvm::function_ref<const Node *(const Node *)> replace) {
  Node copy = *node;
  for (const Node *&use :
       llvm::concat<const Node *>(copy.over, copy.operands, copy.within, copy.conditions))
    use = replace(use);
  std::ranges::sort(copy.over, {}, &Node::id);
  return make(std::move(copy));
}

} // namespace octile::dsl
