// Name resolution for calls, and the checks of a fn that need no kernel.

#include "dsl/check/Functions.h"

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Limits.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using llvm::StringRef;
using octile::dsl::syntax::Expr;

namespace octile::dsl {
namespace {

struct BuiltIn {
  StringRef name;
  Op op;
  size_t arity = 1;
};

constexpr std::array<BuiltIn, 13> kBuiltIns = {{{"sum", Op::Sum},
                                                {"max", Op::Max},
                                                {"select", Op::Select, 3},
                                                {"abs", Op::Abs},
                                                {"exp", Op::Exp},
                                                {"exp2", Op::Exp2},
                                                {"log2", Op::Log2},
                                                {"ceil", Op::Ceil},
                                                {"floor", Op::Floor},
                                                {"sqrt", Op::Sqrt},
                                                {"rsqrt", Op::Rsqrt},
                                                {"tanh", Op::Tanh},
                                                {"erf", Op::Erf}}};

/// Functions that people expect to be built in.
constexpr std::array<std::pair<StringRef, StringRef>, 6> kRecipes = {{
    {"log", "fn log(x) = log2(x) * 0.6931472"},
    {"min", "fn min(a, b) = select(a < b, a, b)"},
    {"relu", "fn relu(x) = select(x < 0, 0, x)"},
    {"sigmoid", "fn sigmoid(x) = 1 / (1 + exp(-x))"},
    {"silu", "fn silu(x) = x / (1 + exp(-x))"},
    {"gelu", "fn gelu(x) = 0.5 * x * (1 + erf(x * 0.70710678))"},
}};

const BuiltIn *findBuiltIn(StringRef name) {
  const auto *found = std::ranges::find(kBuiltIns, name, &BuiltIn::name);
  return found == kBuiltIns.end() ? nullptr : found;
}

SpecError wrongArity(const Expr &call, size_t arity) {
  return {call.location, quote(call.name) + " takes " + countOf(arity, "argument", "arguments") +
                             ", but has " + llvm::Twine(call.operands.size())};
}

} // namespace

Functions::Functions(const std::vector<syntax::Function> &functions) : functions(functions) {
  for (const syntax::Function &function : functions) {
    if (findBuiltIn(function.name))
      throw SpecError(function.location, quote(function.name) + " is built in")
          .note("give this fn another name");
    if (auto [first, isNew] = byName.try_emplace(function.name, &function); !isNew)
      throw SpecError(function.location, "fn " + quote(function.name) + " is defined twice")
          .note("the first is here", first->second->location);
  }
  for (const syntax::Function &function : functions)
    check(function);
}

bool Functions::has(StringRef name) const { return findBuiltIn(name) || byName.contains(name); }

Functions::Callee Functions::resolve(const Expr &call) const {
  if (const BuiltIn *builtIn = findBuiltIn(call.name)) {
    if (call.operands.size() == builtIn->arity)
      return builtIn->op;
    if (builtIn->op == Op::Max)
      throw wrongArity(call, 1).note("'max' is a reduction; for the larger of two values, write "
                                     "'fn larger(a, b) = select(a > b, a, b)'");
    if (builtIn->op == Op::Sum)
      throw wrongArity(call, 1).note("'sum' adds over every index in it that is not on the left");
    throw wrongArity(call, builtIn->arity);
  }
  if (const syntax::Function *function = byName.lookup(call.name)) {
    if (call.operands.size() != function->parameters.size())
      throw wrongArity(call, function->parameters.size())
          .note("it is defined here", function->location);
    return function;
  }

  SpecError error(call.location, "unknown function " + quote(call.name));
  for (auto [name, recipe] : kRecipes)
    if (name == call.name)
      throw std::move(error).note("define it: " + recipe);
  std::vector<std::string> names = namesOf(functions);
  llvm::append_range(names, namesOf(kBuiltIns));
  throw std::move(error).suggest(call.name, names, "functions");
}

void Functions::check(const syntax::Function &function) {
  if (states[function.name] == State::Checked)
    return;
  if (function.parameters.size() > kMaxParameters)
    throw SpecError(function.location,
                    "a fn can have at most " + llvm::Twine(kMaxParameters) + " parameters");
  llvm::StringSet<> seen;
  for (auto [name, location] : function.parameters)
    if (!seen.insert(name).second)
      throw SpecError(location, "two parameters are named " + quote(name));
  states[function.name] = State::Checking;
  checkBody(function.body, function);
  states[function.name] = State::Checked;
}

void Functions::checkBody(const Expr &expr, const syntax::Function &function) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  if (depth > kMaxDepth)
    throw tooDeep(expr.location);
  if (expr.kind == Expr::Kind::Access)
    throw SpecError(expr.location, "a fn cannot subscript " + quote(expr.name))
        .note("a fn works on single values; pass the element as an argument");
  if (expr.kind == Expr::Kind::Name && !isSizeName(expr.name) &&
      std::ranges::count(function.parameters, expr.name, &syntax::Name::name) == 0)
    throw SpecError(expr.location, "unknown name " + quote(expr.name))
        .suggest(expr.name, namesOf(function.parameters), "parameters");
  if (expr.kind == Expr::Kind::Call) {
    Callee callee = resolve(expr);
    if (const auto *called = std::get_if<const syntax::Function *>(&callee)) {
      if (states[expr.name] == State::Checking)
        throw SpecError(expr.location, "fn " + quote(expr.name) + " calls itself")
            .note("every call is expanded in place, so fns cannot be recursive");
      check(**called);
    }
  }
  for (const Expr &operand : expr.operands)
    checkBody(operand, function);
}

} // namespace octile::dsl
