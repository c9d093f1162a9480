// The typing of expressions, and the expansion of fns.

#include "dsl/check/Expander.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {

Meaning Expander::expand(const Expr &expr) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > kMaxDepth)
    throw tooDeep(expr.location);
  graph.here = expr.location;
  graph.spend();
  switch (expr.kind) {
  case Expr::Kind::Integer:
    return meaningOf(graph.constant(Type::Integer, expr.value));
  case Expr::Kind::Number:
    return meaningOf(graph.constant(Type::Number, expr.value));
  case Expr::Kind::Name:
    return expandName(expr);
  case Expr::Kind::Access:
    return expandAccess(expr);
  case Expr::Kind::Call:
    return expandCall(expr);
  case Expr::Kind::Chain:
    return expandChain(expr);
  case Expr::Kind::Negate:
    break;
  }
  Meaning operand = expand(expr.operands[0]);
  graph.here = expr.location;
  return {graph.apply(Op::Negate, {operand.number}),
          operand.integer ? graph.apply(Op::Sub, {graph.integer(0), operand.integer}) : nullptr,
          nullptr, operand.indices};
}

const Node *Expander::expandInteger(const Expr &expr, const llvm::Twine &role) {
  if (const Node *integer = expand(expr).integer)
    return integer;
  throw SpecError(expr.location, role + " must be a whole number")
      .note("whole numbers are made of sizes, indices, i32 elements and integer literals, with + - "
            "* and division by a positive literal or a size");
}

Nodes Expander::expandSubscripts(const Expr &access) {
  Nodes subscripts;
  for (const Expr &subscript : access.operands)
    subscripts.push_back(expandInteger(subscript, "a subscript"));
  graph.here = access.location;
  return subscripts;
}

Meaning Expander::meaningOf(const Node *node, const Nodes &indices) {
  Meaning meaning{.indices = unite(node->indices, indices)};
  auto oneOrZero = [&](Type type) {
    return graph.apply(Op::Select, {node, graph.constant(type, 1), graph.constant(type, 0)});
  };
  switch (node->type) {
  case Type::Number:
    meaning.number = node;
    break;
  case Type::Integer:
    meaning.number = graph.apply(Op::ToNumber, {node});
    meaning.integer = node;
    break;
  case Type::Truth:
    meaning.number = oneOrZero(Type::Number);
    meaning.integer = oneOrZero(Type::Integer);
    meaning.truth = node;
    break;
  }
  return meaning;
}

const Node *Expander::truthOf(const Meaning &meaning) {
  if (meaning.truth)
    return meaning.truth;
  const Node *value = meaning.integer ? meaning.integer : meaning.number;
  return graph.apply(Op::NotEqual, {value, graph.constant(value->type, 0)});
}

Meaning Expander::expandName(const Expr &name) {
  if (caller)
    for (auto [parameter, argument] : llvm::zip(caller->first->parameters, caller->second))
      if (parameter.name == name.name)
        return argument;
  if (!isSizeName(name.name))
    return expandIndex(name);
  for (auto [symbol, size] : llvm::enumerate(kernel.sizes))
    if (size.name == name.name)
      return meaningOf(graph.size(symbol));
  throw SpecError(name.location, "unknown size " + quote(name.name))
      .suggest(name.name, namesOf(kernel.sizes), "sizes of " + quote(kernel.name))
      .note("a name that starts with a capital is a size; an index starts in lower case");
}

Meaning Expander::expandCall(const Expr &call) {
  if (!functions.has(call.name) && llvm::is_contained(namesOf(kernel.tensors), call.name))
    throw SpecError(call.location, quote(call.name) + " is a tensor, not a function")
        .note("subscripts go in square brackets");
  Functions::Callee callee = functions.resolve(call);
  std::vector<Meaning> arguments;
  Nodes indices;
  for (const Expr &operand : call.operands)
    indices = unite(indices, arguments.emplace_back(expand(operand)).indices);
  graph.here = call.location;

  if (const auto *function = std::get_if<const syntax::Function *>(&callee)) {
    graph.spend(arguments.size());
    auto [entry, isNew] = expandedCalls.try_emplace({*function, std::move(arguments)});
    if (isNew) {
      llvm::SaveAndRestore inside(caller, &entry->first);
      entry->second = expand((*function)->body);
    }
    return entry->second;
  }

  Op op = std::get<Op>(callee);
  if (isReduction(op))
    return expandReduction(op, arguments[0]);
  if (op != Op::Select)
    return meaningOf(graph.apply(op, {arguments[0].number}), indices);
  const Node *condition = truthOf(arguments[0]);
  auto select = [&](const Node *Meaning::*type) {
    const Node *chosen = arguments[1].*type;
    const Node *other = arguments[2].*type;
    return chosen && other ? graph.apply(Op::Select, {condition, chosen, other}) : nullptr;
  };
  return {select(&Meaning::number), select(&Meaning::integer), nullptr, indices};
}

Meaning Expander::expandChain(const Expr &chain) {
  Meaning result = expand(chain.operands[0]);
  Meaning previous = result;
  for (auto [position, link] : llvm::enumerate(chain.operators)) {
    Meaning next = expand(chain.operands[position + 1]);
    graph.here = link.location;
    // `a <= b < c` is `a <= b and b < c`.
    if (isComparison(link.op) && position > 0)
      result = applyBinary(Op::And, result, applyBinary(link.op, previous, next));
    else
      result = applyBinary(link.op, result, next);
    previous = std::move(next);
  }
  return result;
}

Meaning Expander::applyBinary(Op op, const Meaning &lhs, const Meaning &rhs) {
  Nodes indices = unite(lhs.indices, rhs.indices);
  if (op == Op::And || op == Op::Or)
    return meaningOf(graph.apply(op, {truthOf(lhs), truthOf(rhs)}), indices);
  bool isWhole = lhs.integer && rhs.integer;
  if (isComparison(op))
    return meaningOf(isWhole ? graph.apply(op, {lhs.integer, rhs.integer})
                             : graph.apply(op, {lhs.number, rhs.number}),
                     indices);
  if (isWhole && op == Op::Div) {
    const Node *divisor = rhs.integer;
    isWhole = divisor->op == Op::Constant ? divisor->value > 0
                                          : divisor->indices.empty() && !divisor->readsMemory;
  }
  return {graph.apply(op, {lhs.number, rhs.number}),
          isWhole ? graph.apply(op == Op::Div ? division : op, {lhs.integer, rhs.integer})
                  : nullptr,
          nullptr, indices};
}

Meaning Expander::expandIndex(const Expr &name) {
  throw SpecError(name.location, quote(name.name) + " is not a size")
      .note("letter case matters: a size starts with a capital, as in " + quote(name.name.upper()));
}

Meaning Expander::expandAccess(const Expr &access) {
  throw SpecError(access.location, "only sizes and numbers can stand here, not a tensor")
      .note("shapes and schedules are settled before any tensor is read");
}

Meaning Expander::expandReduction(Op op, const Meaning &operand) {
  throw SpecError(graph.here, "a reduction can stand only on the right of a definition");
}

} // namespace octile::dsl
