// The syntax tree of a spec. Its names refer to the source text.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "llvm/ADT/StringRef.h"

#include <optional>

namespace octile::dsl::syntax {

struct Expr {
  enum class Kind : uint8_t {
    /// A literal with neither a point nor an exponent, which fits i32.
    Integer,
    Number,
    Name,
    /// `name[operands]`
    Access,
    /// `name(operands)`
    Call,
    Negate,
    /// Operators of one precedence: `operands[0] operators[0] operands[1] ...`
    Chain
  };
  struct Operator {
    Op op;
    Location location;
  };

  Kind kind = Kind::Integer;
  /// Where it starts.
  Location location;
  llvm::StringRef name = {};
  double value = 0;
  std::vector<Expr> operands = {};
  std::vector<Operator> operators = {};
};

struct Name {
  llvm::StringRef name;
  Location location;
};

struct Function : Name {
  std::vector<Name> parameters;
  Expr body;
};

struct Tensor : Name {
  Format format = Format::F32;
  std::vector<Expr> shape;
  std::optional<Expr> major, multiple;
};

struct Definition {
  /// An Access.
  Expr target;
  bool accumulates = false;
  Expr value;
};

struct Kernel : Name {
  std::vector<Tensor> inputs, outputs;
  /// Of every `where` line.
  std::vector<Expr> conditions;
  std::vector<Definition> definitions;
};

struct Schedule : Name {
  std::optional<Expr> when;
  std::vector<Directive> directives;
};

struct File {
  std::vector<Function> functions;
  std::vector<Kernel> kernels;
  std::vector<Schedule> schedules;
};

} // namespace octile::dsl::syntax
