// Finds the comparisons that order the points of a reduction.

#include "dsl/check/Scans.h"

#include "llvm/ADT/STLExtras.h"

namespace octile::dsl {

static bool ordersPoints(const Node *condition, const Nodes &over) {
  return isOrder(condition->op) && condition->operands[0]->type == Type::Integer &&
         !condition->readsMemory && overlap(condition->indices, over) &&
         !includes(over, condition->indices);
}

bool isScan(const Node *reduction) {
  return llvm::any_of(reduction->conditions, [&](const Node *condition) {
    return ordersPoints(condition, reduction->over);
  });
}

static bool isConstant(const Node *node, double value) {
  return node->op == Op::Constant && node->value == value;
}

/// The operands of a chain of `op`.
static Nodes linksOf(const Node *node, Op op) {
  Nodes links = reachableFrom({node}, [&](const Node *link) { return link->op != op; });
  std::erase_if(links, [&](const Node *link) { return link->op == op; });
  return links;
}

/// `value` where all the orders hold that it is 0 without. Adds them to `orders`.
static const Node *withoutOrders(const Node *value, const Nodes &over, Nodes &orders,
                                 Graph &graph) {
  // Among numbers, a NaN would show through a factor of 0.
  if (value->op == Op::Mul && value->type == Type::Integer) {
    Nodes factors = value->operands;
    for (const Node *&factor : factors)
      if (factor->op == Op::Select)
        factor = withoutOrders(factor, over, orders, graph);
    return graph.apply(Op::Mul, factors);
  }
  if (value->op != Op::Select || !isConstant(value->operands[2], 0))
    return value;
  const Node *rest = graph.constant(Type::Truth, 1);
  size_t before = orders.size();
  for (const Node *test : linksOf(value->operands[0], Op::And)) {
    if (ordersPoints(test, over))
      orders.push_back(test);
    else
      rest = graph.apply(Op::And, {rest, test});
  }
  if (orders.size() == before)
    return value;
  return graph.apply(Op::Select, {rest, value->operands[1], value->operands[2]});
}

void hoistOrder(Node &reduction, Graph &graph) {
  if (reduction.op != Op::Sum || !reduction.within.empty())
    return;
  Nodes orders;
  const Node *value = withoutOrders(reduction.operands[0], reduction.over, orders, graph);
  // Numbers that differ for each element, as under a causal mask, have no running total.
  if (value->type == Type::Number &&
      overlap(value->indices, subtract(indicesOf(orders), reduction.over)))
    return;
  reduction.operands = {value};
  for (const Node *order : orders)
    if (!llvm::is_contained(reduction.conditions, order))
      reduction.conditions.push_back(order);
}

} // namespace octile::dsl
