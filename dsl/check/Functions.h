// The functions that a spec can call: the built-in ones and its own fns.

#pragma once

#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/StringMap.h"

#include <variant>

namespace octile::dsl {

/// A name that starts with a capital is a size, wherever it stands without brackets.
inline bool isSizeName(llvm::StringRef name) { return name[0] >= 'A' && name[0] <= 'Z'; }

class Functions {
public:
  /// Checks every fn, whether or not a kernel calls it. Throws SpecError.
  explicit Functions(const std::vector<syntax::Function> &functions);

  using Callee = std::variant<Op, const syntax::Function *>;

  bool has(llvm::StringRef name) const;

  /// Throws SpecError if the name is unknown or the number of arguments is wrong.
  Callee resolve(const syntax::Expr &call) const;

private:
  enum class State : uint8_t { Unchecked, Checking, Checked };

  void check(const syntax::Function &function);
  void checkBody(const syntax::Expr &expr, const syntax::Function &function);

  const std::vector<syntax::Function> &functions;
  llvm::StringMap<const syntax::Function *> byName;
  llvm::StringMap<State> states;
  unsigned depth = 0;
};

} // namespace octile::dsl
