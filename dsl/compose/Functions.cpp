// Name resolution for calls, and the checks of a fn that need no kernel.

#include "dsl/compose/Functions.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using llvm::StringRef;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

using enum BuiltIn::Kind;

/// `max` and `min` come twice, and go by their number of arguments.
constexpr std::array<BuiltIn, 26> kBuiltIns = {{{"sum", Reduction, Op::Sum},
                                                {"max", Reduction, Op::Max},
                                                {"min", NegatedReduction, Op::Max},
                                                {"max", Larger, Op::Select, 2},
                                                {"min", Smaller, Op::Select, 2},
                                                {"select", Plain, Op::Select, 3},
                                                {"abs", Plain, Op::Abs},
                                                {"exp", Plain, Op::Exp},
                                                {"exp2", Plain, Op::Exp2},
                                                {"log2", Plain, Op::Log2},
                                                {"ceil", Plain, Op::Ceil},
                                                {"floor", Plain, Op::Floor},
                                                {"round", Plain, Op::RoundEven},
                                                {"sqrt", Plain, Op::Sqrt},
                                                {"rsqrt", Plain, Op::Rsqrt},
                                                {"tanh", Plain, Op::Tanh},
                                                {"erf", Plain, Op::Erf},
                                                {"sin", Plain, Op::Sin},
                                                {"cos", Plain, Op::Cos},
                                                {"e4m3", Cast, Op::Round},
                                                {"e5m2", Cast, Op::Round},
                                                {"bf16", Cast, Op::Round},
                                                {"f16", Cast, Op::Round},
                                                {"e8m0", Cast, Op::Round},
                                                {"e5m6", Cast, Op::Round},
                                                {"i32", Whole, Op::ToNumber}}};

/// So that a parameter which is a type can be called, whichever it is.
constexpr BuiltIn kToF32 = {"f32", Cast, Op::Round};

/// The one with that arity, or else any of that name.
const BuiltIn *findBuiltIn(StringRef name, size_t arity = 1) {
  const BuiltIn *found = name == kToF32.name ? &kToF32 : nullptr;
  for (const BuiltIn &builtIn : kBuiltIns)
    if (builtIn.name == name && (!found || builtIn.arity == arity))
      found = &builtIn;
  return found;
}

SpecError wrongArity(const Expr &call, size_t arity) {
  return {call.location, quote(call.name) + " takes " + countOf(arity, "argument", "arguments") +
                             ", but has " + llvm::Twine(call.operands.size())};
}

} // namespace

Functions::Functions(const Modules &modules) : modules(modules) {
  for (const syntax::Function *function : modules.allFunctions())
    check(*function);
}

bool Functions::has(StringRef name, Location from) const {
  return findBuiltIn(name) || modules.findFunction(name, from);
}

std::vector<std::string> Functions::names(Location from) const {
  std::vector<std::string> names = modules.functionNames(from);
  for (const BuiltIn &builtIn : kBuiltIns)
    if (findBuiltIn(builtIn.name) == &builtIn)
      names.push_back(builtIn.name.str());
  return names;
}

Functions::Callee Functions::resolve(const Expr &call) const {
  if (const syntax::Function *function = modules.findFunction(call.name, call.location)) {
    if (call.operands.size() != function->parameters.size())
      throw wrongArity(call, function->parameters.size())
          .note("it is defined here", function->location);
    return function;
  }
  if (const BuiltIn *builtIn = findBuiltIn(call.name, call.operands.size())) {
    if (call.operands.size() == builtIn->arity)
      return builtIn;
    if (builtIn->op == Op::Max)
      throw wrongArity(call, 1).note(
          "it is a reduction with one, and compares two values with two");
    if (builtIn->op == Op::Sum)
      throw wrongArity(call, 1).note("'sum' adds over every index in it that is not on the left");
    throw wrongArity(call, builtIn->arity);
  }
  if (modules.findKernel(call.name, call.location))
    throw SpecError(call.location, quote(call.name) + " is a kernel, not a function")
        .note("call it in a statement of its own, as in " +
              quote("y = " + call.name.str() + "(x)"));
  throw SpecError(call.location, "unknown function " + quote(call.name))
      .suggest(call.name, names(call.location), "functions");
}

void Functions::check(const syntax::Function &function) {
  if (states[&function] == State::Checked)
    return;
  if (function.parameters.size() > kMaxParameters)
    throw SpecError(function.location,
                    "a fn can have at most " + llvm::Twine(kMaxParameters) + " parameters");
  llvm::StringSet<> seen;
  for (auto [name, location] : function.parameters)
    if (!seen.insert(name).second)
      throw SpecError(location, "two parameters are named " + quote(name));
  states[&function] = State::Checking;
  checkBody(function.body, function);
  states[&function] = State::Checked;
}

void Functions::checkBody(const Expr &expr, const syntax::Function &function) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > kMaxDepth)
    throw tooDeep(expr.location);
  if (expr.kind == Expr::Kind::Access)
    throw SpecError(expr.location, "a fn cannot subscript " + quote(expr.name))
        .note("a fn works on single values; pass the element as an argument");
  if (expr.kind == Expr::Kind::Name && !syntax::isSizeName(expr.name) &&
      std::ranges::count(function.parameters, expr.name, &syntax::Name::name) == 0)
    throw SpecError(expr.location, "unknown name " + quote(expr.name))
        .suggest(expr.name, namesOf(function.parameters), "parameters");
  if (expr.kind == Expr::Kind::Call) {
    Callee callee = resolve(expr);
    if (const auto *called = std::get_if<const syntax::Function *>(&callee)) {
      if (states[*called] == State::Checking)
        throw SpecError(expr.location, "fn " + quote(expr.name) + " calls itself")
            .note("every call is expanded in place, so fns cannot be recursive");
      check(**called);
    }
  }
  for (const Expr &operand : expr.operands)
    checkBody(operand, function);
}

} // namespace octile::dsl
