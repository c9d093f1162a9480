// A value has no index in it, and its sizes say which kernel they belong to. So nothing in the
// place that it is put can capture it.

#include "dsl/compose/Substitution.h"

#include "dsl/kernel/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

using octile::dsl::syntax::Expr;

namespace octile::dsl {

/// A piece of syntax takes much more memory than a step of a proof.
constexpr size_t kStepsToCopy = 8;

void Copier::enter(Location location) {
  budget.spend(kStepsToCopy, location);
  if (depth > kMaxDepth)
    throw tooDeep(location);
}

syntax::Name Copier::place(syntax::Name name) const {
  name.location.file = file.value_or(name.location.file);
  return name;
}

const Expr *Copier::valueOf(const Expr &expr) const {
  auto found =
      expr.kind == Expr::Kind::Name && expr.outer == 0 ? values.find(expr.name) : values.end();
  return found == values.end() ? nullptr : &found->second;
}

Expr Copier::clone(const Expr &value) {
  llvm::SaveAndRestore deeper(depth, depth + 1);
  enter(value.location);
  Expr copy{value.kind, value.location, value.name, value.value, {}, value.operators, value.outer};
  for (const Expr &operand : value.operands)
    copy.operands.push_back(clone(operand));
  return copy;
}

/// A type, or what is called. A value keeps its place, from which its name is looked up.
syntax::Name Copier::copyWord(syntax::Name name, llvm::StringRef expected) const {
  auto found = values.find(name.name);
  if (found == values.end())
    return place(name);
  if (found->second.kind != Expr::Kind::Name)
    throw SpecError(found->second.location, quote(name.name) + " must be " + expected)
        .note("it is used here", place(name).location);
  return {found->second.name, found->second.location};
}

bool Copier::spansAxis(const Expr &expr) const {
  if (expr.kind != Expr::Kind::Chain || expr.operators.back().op != Op::Div ||
      expr.operators.back().isRemainder)
    return false;
  const Expr *divisor = valueOf(expr.operands.back());
  return divisor && isWord(*divisor, "whole");
}

std::vector<Expr> Copier::copyAxes(const std::vector<Expr> &axes) {
  std::vector<Expr> copies;
  for (const Expr &axis : axes)
    if (!spansAxis(axis))
      copies.push_back((*this)(axis));
  return copies;
}

Expr Copier::copyValue(const Expr &value) {
  const Expr *known = valueOf(value);
  return known ? clone(*known) : (*this)(value);
}

Expr Copier::operator()(const Expr &expr) {
  syntax::Name name = place({expr.name, expr.location});
  if (const Expr *value = valueOf(expr)) {
    if (isWord(*value))
      throw SpecError(value->location,
                      quote(expr.name) + " must be a number, not " + quote(value->name))
          .note("it is used here", name.location);
    return clone(*value);
  }

  llvm::SaveAndRestore deeper(depth, depth + 1);
  enter(name.location);
  if (expr.kind == Expr::Kind::Call)
    name = copyWord({expr.name, expr.location}, "a function");
  Expr copy{expr.kind, name.location, name.name, expr.value, {}, expr.operators, expr.outer};
  if (auto function = values.find(expr.name);
      expr.kind == Expr::Kind::Call && function != values.end())
    copy.outer = function->second.outer;
  if (expr.kind == Expr::Kind::Name && scalars.contains(expr.name))
    copy.kind = Expr::Kind::Access;
  for (Expr::Operator &link : copy.operators)
    link.location = place({"", link.location}).location;
  if (expr.kind == Expr::Kind::Access)
    copy.operands = copyAxes(expr.operands);
  else
    for (const Expr &operand : expr.operands)
      copy.operands.push_back((*this)(operand));
  return copy;
}

syntax::Tensor Copier::operator()(const syntax::Tensor &tensor) {
  enter(tensor.location);
  syntax::Tensor copy{place(tensor), copyWord(tensor.type, "a type"), tensor.isByValue,
                      copyAxes(tensor.shape)};
  for (auto field : {&syntax::Tensor::major, &syntax::Tensor::multiple, &syntax::Tensor::constant})
    if (tensor.*field)
      copy.*field = (*this)(*(tensor.*field));

  // The contiguous axis may have been left out.
  auto isMajor = [&](const Expr &axis) {
    const Expr &first = axis.kind == Expr::Kind::Chain ? axis.operands.front() : axis;
    return tensor.major && first.kind == Expr::Kind::Name && first.name == tensor.major->name;
  };
  if (const auto *major = llvm::find_if(llvm::ArrayRef(tensor.shape), isMajor);
      major != llvm::ArrayRef(tensor.shape).end() && spansAxis(*major))
    copy.major.reset();
  return copy;
}

syntax::Reference Copier::operator()(const syntax::Reference &reference) {
  enter(reference.location);
  syntax::Reference copy{copyWord(reference, "a kernel")};
  for (const syntax::Setting &setting : reference.settings)
    copy.settings.push_back({place(setting), setting.attribute, copyValue(setting.value)});
  return copy;
}

syntax::Statement Copier::operator()(const syntax::Statement &statement) {
  if (const auto *definition = std::get_if<syntax::Definition>(&statement))
    return syntax::Definition{(*this)(definition->target), definition->accumulates,
                              (*this)(definition->value)};
  const auto &call = std::get<syntax::Call>(statement);
  syntax::Call copy{{}, (*this)(call.callee), {}};
  budget.spend(call.results.size(), call.callee.location);
  for (const syntax::Result &result : call.results)
    copy.results.push_back({place(result), result.accumulates});
  for (const Expr &argument : call.arguments)
    copy.arguments.push_back((*this)(argument));
  return copy;
}

syntax::Schedule Copier::operator()(const syntax::Schedule &schedule) {
  budget.spend(kStepsToCopy * (1 + schedule.directives.size()), schedule.location);
  return {schedule, schedule.when ? std::optional((*this)(*schedule.when)) : std::nullopt,
          schedule.directives};
}

} // namespace octile::dsl
