// The typing of expressions, and the expansion of fns.

#include "dsl/check/Expander.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {

/// The meaning of arithmetic on `lhs` and `rhs`.
static Meaning derive(const Node *number, const Node *integer, const Meaning &lhs,
                      const Meaning &rhs) {
  return {.number = number,
          .integer = integer,
          .indices = unite(lhs.indices, rhs.indices),
          .hasQuotient = lhs.hasQuotient || rhs.hasQuotient,
          .prefersNumber = lhs.prefersNumber || rhs.prefersNumber};
}

static SpecError notWhole(Location location, const llvm::Twine &role) {
  return SpecError(location, role + " must be a whole number")
      .note("whole numbers are made of sizes, indices, i32 elements and integer literals, with + - "
            "* and division by a positive literal or a size");
}

Meaning Expander::expand(const Expr &expr) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > kMaxDepth)
    throw tooDeep(expr.location);
  moveTo(expr.location);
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
  moveTo(expr.location);
  return negate(operand);
}

Meaning Expander::negate(const Meaning &operand) {
  return derive(graph.apply(Op::Negate, {operand.number}),
                operand.integer ? graph.apply(Op::Sub, {graph.integer(0), operand.integer})
                                : nullptr,
                operand, operand);
}

/// Turns a minimum into a maximum, and back. Unlike `-x`, `-1 - x` overflows for no whole number.
Meaning Expander::reverseOrder(Meaning operand) {
  const Node *integer = std::exchange(operand.integer, nullptr);
  Meaning result = negate(operand);
  result.integer = integer ? graph.apply(Op::Sub, {graph.integer(-1), integer}) : nullptr;
  return result;
}

const Node *Expander::expandInteger(const Expr &expr, const llvm::Twine &role) {
  if (const Node *integer = expand(expr).integer)
    return integer;
  throw notWhole(expr.location, role);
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
  return applyComparison(Op::NotEqual, meaning, meaningOf(graph.integer(0))).truth;
}

/// The frame in which `expr` was written, whose sizes it names.
const Frame *Expander::frameOf(const Expr &expr) const {
  const Frame *owner = caller ? caller->frame : &frame;
  for (unsigned level = 0; level < expr.outer && owner->caller; ++level)
    owner = owner->caller;
  return owner;
}

Meaning Expander::expandName(const Expr &name) {
  if (caller)
    for (auto [parameter, argument] : llvm::zip(caller->function->parameters, caller->arguments))
      if (parameter.name == name.name)
        return argument;
  if (!syntax::isSizeName(name.name))
    return expandIndex(name);
  const Frame *owner = frameOf(name);
  if (const Node *size = owner->sizes.lookup(name.name))
    return meaningOf(size);
  throw SpecError(name.location, "unknown size " + quote(name.name))
      .suggest(name.name, llvm::to_vector_of<std::string>(owner->sizes.keys()),
               "sizes of " + quote(owner->name))
      .note("a name that starts with a capital is a size; an index starts in lower case");
}

Meaning Expander::expandCall(const Expr &call) {
  const Functions &functions = frame.functions;
  if (!functions.has(call.name, call.location) &&
      llvm::is_contained(namesOf(kernel.tensors), call.name))
    throw SpecError(call.location, quote(call.name) + " is a tensor, not a function")
        .note("subscripts go in square brackets");
  Functions::Callee callee = functions.resolve(call);
  std::vector<Meaning> arguments;
  for (const Expr &operand : call.operands)
    arguments.push_back(expand(operand));
  moveTo(call.location);

  if (const auto *function = std::get_if<const syntax::Function *>(&callee)) {
    graph.spend(arguments.size());
    auto [entry, isNew] =
        expandedCalls.try_emplace({*function, frameOf(call), std::move(arguments)});
    if (isNew) {
      llvm::SaveAndRestore inside(caller, &entry->first);
      bool isOwn = functions.modules.isOneFile(call.location, (*function)->location);
      llvm::SaveAndRestore pinned(foreignCall, isOwn ? foreignCall : std::optional(graph.here));
      entry->second = expand((*function)->body);
    }
    return entry->second;
  }

  return applyBuiltIn(*std::get<const BuiltIn *>(callee), arguments);
}

/// `first` if it compares so with `second`, or is NaN. A NaN in `second` fails the comparison.
Meaning Expander::choose(Op keepsFirst, const Meaning &first, const Meaning &second) {
  const Node *holds =
      graph.apply(Op::Or, {graph.apply(keepsFirst, {first.number, second.number}),
                           graph.apply(Op::NotEqual, {first.number, first.number})});
  const Node *number = graph.apply(Op::Select, {holds, first.number, second.number});
  if (!first.integer || !second.integer)
    return derive(number, nullptr, first, second);
  holds = graph.apply(keepsFirst, {first.integer, second.integer});
  return derive(number, graph.apply(Op::Select, {holds, first.integer, second.integer}), first,
                second);
}

Meaning Expander::applyBuiltIn(const BuiltIn &builtIn, const std::vector<Meaning> &arguments) {
  Nodes indices;
  for (const Meaning &argument : arguments)
    indices = unite(indices, argument.indices);
  switch (builtIn.kind) {
  case BuiltIn::Kind::Reduction:
    return expandReduction(builtIn.op, arguments[0]);
  case BuiltIn::Kind::NegatedReduction:
    return reverseOrder(expandReduction(builtIn.op, reverseOrder(arguments[0])));
  case BuiltIn::Kind::Larger:
    return choose(Op::GreaterEqual, arguments[0], arguments[1]);
  case BuiltIn::Kind::Smaller:
    return choose(Op::LessEqual, arguments[0], arguments[1]);
  case BuiltIn::Kind::Cast:
    return meaningOf(graph.round(arguments[0].number, *findFormat(builtIn.name)), indices);
  case BuiltIn::Kind::Whole:
    if (!arguments[0].integer)
      throw notWhole(graph.here, "the argument of 'i32'");
    return meaningOf(arguments[0].integer, indices);
  case BuiltIn::Kind::Plain:
    break;
  }
  if (builtIn.op == Op::Floor || builtIn.op == Op::Ceil)
    return applyRounding(builtIn.op, arguments[0]);
  if (builtIn.op != Op::Select)
    return meaningOf(graph.apply(builtIn.op, {arguments[0].number}), indices);
  const Node *condition = truthOf(arguments[0]);
  auto select = [&](const Node *Meaning::*type) {
    const Node *chosen = arguments[1].*type;
    const Node *other = arguments[2].*type;
    return chosen && other ? graph.apply(Op::Select, {condition, chosen, other}) : nullptr;
  };
  Meaning result =
      derive(select(&Meaning::number), select(&Meaning::integer), arguments[1], arguments[2]);
  result.indices = indices;
  return result;
}

/// `floor(a / b)` and `ceil(a / b)` are whole if `a` and `b` are, and have no quotient in them.
Meaning Expander::applyRounding(Op op, const Meaning &operand) {
  Meaning result = meaningOf(graph.apply(op, {operand.number}), operand.indices);
  if (auto found = quotients.find(operand.number); operand.integer && found != quotients.end()) {
    result.integer = graph.apply(op == Op::Floor ? Op::Div : Op::CeilDiv, found->second);
    result.prefersNumber = true;
  }
  return result;
}

Meaning Expander::applyComparison(Op op, const Meaning &lhs, const Meaning &rhs) {
  Meaning both = derive(nullptr, nullptr, lhs, rhs);
  bool isWhole = lhs.integer && rhs.integer;
  if (isWhole && !(both.hasQuotient && both.prefersNumber))
    return meaningOf(graph.apply(op, {lhs.integer, rhs.integer}), both.indices);
  if (isWhole)
    unroundedComparison = graph.here;
  return meaningOf(graph.apply(op, {lhs.number, rhs.number}), both.indices);
}

Meaning Expander::expandChain(const Expr &chain) {
  Meaning result = expand(chain.operands[0]);
  Meaning previous = result;
  for (auto [position, link] : llvm::enumerate(chain.operators)) {
    Meaning next = expand(chain.operands[position + 1]);
    moveTo(link.location);
    // `a <= b < c` is `a <= b and b < c`.
    if (isComparison(link.op) && position > 0)
      result = applyBinary(Op::And, result, applyBinary(link.op, previous, next));
    else if (link.isRemainder)
      result = applyRemainder(result, next);
    else if (link.op == Op::Mul)
      result = applyBinary(Op::Mul, saturate(result, next), saturate(next, result));
    else
      result = applyBinary(link.op, result, next);
    previous = std::move(next);
  }
  return result;
}

Meaning Expander::applyBinary(Op op, const Meaning &lhs, const Meaning &rhs) {
  if (op == Op::And || op == Op::Or)
    return meaningOf(graph.apply(op, {truthOf(lhs), truthOf(rhs)}),
                     unite(lhs.indices, rhs.indices));
  if (isComparison(op))
    return applyComparison(op, lhs, rhs);
  bool isWhole = lhs.integer && rhs.integer;
  if (isWhole && op == Op::Div) {
    const Node *divisor = rhs.integer;
    isWhole = divisor->op == Op::Constant ? divisor->value > 0
                                          : divisor->indices.empty() && !divisor->readsMemory;
  }
  Meaning result = derive(
      graph.apply(op, {lhs.number, rhs.number}),
      isWhole ? graph.apply(op == Op::Div ? division : op, {lhs.integer, rhs.integer}) : nullptr,
      lhs, rhs);
  if (isWhole && op == Op::Div && !std::exchange(result.hasQuotient, true))
    quotients[result.number] = {lhs.integer, rhs.integer};
  return result;
}

/// `factor`, limited so that its product with a size cannot wrap, if it is an i64 element. That has
/// saturated if it is out of range, and a wrapped product could land in range again.
Meaning Expander::saturate(Meaning factor, const Meaning &other) {
  const Node *element = factor.integer;
  if (!element || element->op != Op::Load || !other.integer || !other.integer->isOfSizes ||
      !element->name.empty() || kernel.tensors[element->symbol].format != Format::I64)
    return factor;
  Meaning divisor = choose(Op::GreaterEqual, other, meaningOf(graph.integer(1)));
  const Node *limit = graph.apply(Op::Div, {graph.integer(INT32_MAX), divisor.integer});
  Meaning below = choose(Op::LessEqual, factor, meaningOf(limit));
  factor.integer = choose(Op::GreaterEqual, below, negate(meaningOf(limit))).integer;
  return factor;
}

Meaning Expander::applyRemainder(const Meaning &lhs, const Meaning &rhs) {
  llvm::SaveAndRestore roundsDown(division, Op::Div);
  Meaning quotient = applyBinary(Op::Div, lhs, rhs);
  quotient.number = graph.apply(Op::Floor, {quotient.number});
  Meaning remainder = applyBinary(Op::Sub, lhs, applyBinary(Op::Mul, quotient, rhs));
  remainder.hasQuotient = lhs.hasQuotient || rhs.hasQuotient;
  // FP32 would round a large dividend. A quotient, though, is another value as a number.
  if (remainder.integer && !remainder.hasQuotient)
    remainder.number = meaningOf(remainder.integer).number;
  return remainder;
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
