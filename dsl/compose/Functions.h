// The functions that a spec can call: its own fns, imported ones and the built-in ones.

#pragma once

#include "dsl/compose/Modules.h"

#include "llvm/ADT/DenseMap.h"

#include <variant>

namespace octile::dsl {

/// A built-in function that no fn can express.
struct BuiltIn {
  enum class Kind : uint8_t { Plain, Reduction, NegatedReduction, Larger, Smaller, Cast, Whole };
  llvm::StringRef name;
  Kind kind;
  Op op;
  size_t arity = 1;
};

class Functions {
public:
  /// Checks every fn, whether or not a kernel calls it. Throws SpecError.
  explicit Functions(const Modules &modules);

  using Callee = std::variant<const BuiltIn *, const syntax::Function *>;

  bool has(llvm::StringRef name, Location from) const;
  std::vector<std::string> names(Location from) const;

  /// Throws SpecError if the name is unknown or the number of arguments is wrong.
  Callee resolve(const syntax::Expr &call) const;

  const Modules &modules;

private:
  enum class State : uint8_t { Unchecked, Checking, Checked };

  void check(const syntax::Function &function);
  void checkBody(const syntax::Expr &expr, const syntax::Function &function);

  llvm::DenseMap<const syntax::Function *, State> states;
  unsigned depth = 0;
};

} // namespace octile::dsl
