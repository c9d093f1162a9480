// Copies syntax, with values in the place of a kernel's parameters.

#pragma once

#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace octile::dsl {

/// A name that is neither a size nor a number: a type, a function, a kernel or a keyword.
inline bool isWord(const syntax::Expr &value) {
  return value.kind == syntax::Expr::Kind::Name && !syntax::isSizeName(value.name);
}
inline bool isWord(const syntax::Expr &value, llvm::StringRef word) {
  return isWord(value) && value.name == word;
}

/// Each method throws SpecError if a parameter stands where its value cannot.
class Copier {
public:
  /// Copies get locations in `file`, if there is one. Values keep their own.
  explicit Copier(Budget &budget, std::optional<unsigned> file = std::nullopt)
      : budget(budget), file(file) {}

  syntax::Expr operator()(const syntax::Expr &expr);
  syntax::Tensor operator()(const syntax::Tensor &tensor);
  syntax::Statement operator()(const syntax::Statement &statement);
  syntax::Reference operator()(const syntax::Reference &reference);
  syntax::Schedule operator()(const syntax::Schedule &schedule);
  syntax::Name place(syntax::Name name) const;
  /// The value of a setting, which may be a word.
  syntax::Expr copyValue(const syntax::Expr &value);

  /// Of each parameter and each size that is set.
  llvm::StringMap<syntax::Expr> values;
  /// The scalars that are passed by value. Their bare names become reads.
  llvm::StringSet<> scalars;

private:
  const syntax::Expr *valueOf(const syntax::Expr &expr) const;
  syntax::Expr clone(const syntax::Expr &value);
  syntax::Name copyWord(syntax::Name name, llvm::StringRef expected) const;
  bool spansAxis(const syntax::Expr &expr) const;
  std::vector<syntax::Expr> copyAxes(const std::vector<syntax::Expr> &axes);
  void enter(Location location);

  Budget &budget;
  std::optional<unsigned> file;
  unsigned depth = 0;
};

/// Calls `visit` on `expr` and on all that is inside it.
template <typename Expr, typename Visit>
void walk(Expr &expr, const Visit &visit) {
  visit(expr);
  for (Expr &operand : expr.operands)
    walk(operand, visit);
}

} // namespace octile::dsl
