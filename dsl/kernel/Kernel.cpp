// Sets of indices, and the values and the spelling of integer expressions.

#include "dsl/kernel/Kernel.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"

namespace octile::dsl {

Nodes unite(const Nodes &lhs, const Nodes &rhs) {
  Nodes result;
  std::ranges::set_union(lhs, rhs, std::back_inserter(result), {}, &Node::id, &Node::id);
  return result;
}

Nodes subtract(const Nodes &lhs, const Nodes &rhs) {
  Nodes result;
  std::ranges::set_difference(lhs, rhs, std::back_inserter(result), {}, &Node::id, &Node::id);
  return result;
}

Nodes indicesOf(std::span<const Node *const> nodes) {
  Nodes result;
  for (const Node *node : nodes)
    result = unite(result, node->indices);
  return result;
}

Nodes indicesOf(const Store &store) {
  return unite(unite(store.value->indices, indicesOf(store.points)),
               unite(indicesOf(store.subscripts), indicesOf(store.conditions)));
}

Nodes reachableFrom(const Nodes &roots, llvm::function_ref<bool(const Node *)> stop) {
  llvm::SetVector<const Node *, Nodes> reached;
  for (Nodes pending(roots.rbegin(), roots.rend()); !pending.empty();) {
    const Node *node = pending.back();
    pending.pop_back();
    if (reached.insert(node) && !(stop && stop(node)))
      for (auto uses : {&Node::conditions, &Node::within, &Node::over, &Node::operands})
        llvm::append_range(pending, llvm::reverse(node->*uses));
  }
  return reached.takeVector();
}

int64_t applyInteger(Op op, int64_t lhs, int64_t rhs) {
  auto wrap = [](int64_t value) { return static_cast<int32_t>(value); };
  switch (op) {
  case Op::Add:
    return wrap(lhs + rhs);
  case Op::Sub:
    return wrap(lhs - rhs);
  case Op::Mul:
    return wrap(lhs * rhs);
  case Op::Div:
    return rhs == 0 ? 0 : wrap(llvm::divideFloorSigned(lhs, rhs));
  case Op::CeilDiv:
    return rhs == 0 ? 0 : wrap(llvm::divideCeilSigned(lhs, rhs));
  case Op::Clamp:
    return std::max<int64_t>(std::min(lhs, rhs - 1), 0);
  case Op::And:
    return lhs & rhs;
  case Op::Or:
    return lhs | rhs;
  default:
    return compare(op, lhs, rhs) ? 1 : 0;
  }
}

int64_t valueOf(const Node *root, std::span<const int64_t> sizes) {
  llvm::SmallDenseMap<const Node *, int64_t, 16> known;
  auto visit = [&](auto &visit, const Node *node) -> int64_t {
    if (node->op == Op::Constant)
      return static_cast<int64_t>(node->value);
    if (node->op == Op::Size)
      return sizes[node->symbol];
    if (auto found = known.find(node); found != known.end())
      return found->second;
    int64_t first = visit(visit, node->operands[0]);
    int64_t value = node->op == Op::Select
                        ? visit(visit, node->operands[first != 0 ? 1 : 2])
                        : applyInteger(node->op, first, visit(visit, node->operands[1]));
    return known[node] = value;
  };
  return visit(visit, root);
}

std::vector<int64_t> shapeOf(const Tensor &tensor, std::span<const int64_t> sizes) {
  std::vector<int64_t> shape;
  shape.reserve(tensor.shape.size());
  for (const Node *extent : tensor.shape)
    shape.push_back(valueOf(extent, sizes));
  return shape;
}

namespace {

/// Prints with the fewest parentheses, and cuts a long expression short.
struct Speller {
  static constexpr size_t kLongest = 120;
  const Kernel &kernel;
  std::string text;

  void print(const Node *node, int context = 0) {
    if (text.size() > kLongest)
      return;
    switch (node->op) {
    case Op::Constant:
      text += std::to_string(static_cast<int64_t>(node->value));
      return;
    case Op::Size:
      text += kernel.sizes[node->symbol].name;
      return;
    case Op::Index:
      text += node->name;
      return;
    case Op::Load:
      text += (node->name.empty() ? kernel.tensorAt(node->symbol).name : node->name) + "[";
      for (size_t axis = 0; axis < node->operands.size(); ++axis) {
        text += axis == 0 ? "" : ", ";
        print(node->operands[axis]);
      }
      text += "]";
      return;
    case Op::Add:
      return printBinary(node, " + ", 1, context);
    case Op::Sub:
      return printBinary(node, " - ", 1, context);
    case Op::Mul:
      return printBinary(node, "*", 2, context);
    case Op::Div:
    case Op::CeilDiv:
      return printBinary(node, "/", 2, context);
    case Op::Clamp:
      return print(node->operands[0], context);
    default:
      text += node->op == Op::Select ? "select(...)" : "...";
    }
  }

  void printBinary(const Node *node, const char *symbol, int precedence, int context) {
    text += precedence < context ? "(" : "";
    print(node->operands[0], precedence);
    text += symbol;
    print(node->operands[1], precedence + 1);
    text += precedence < context ? ")" : "";
  }
};

} // namespace

std::string spell(const Node *node, const Kernel &kernel) {
  Speller speller{kernel, {}};
  speller.print(node);
  if (speller.text.size() > Speller::kLongest)
    return speller.text.substr(0, Speller::kLongest) + "...";
  return speller.text;
}

} // namespace octile::dsl
