// The syntax tree of a spec. Its names refer to the source text.

#pragma once

#include "dsl/kernel/Kernel.h"

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <variant>

namespace octile::dsl::syntax {

/// A name that starts with a capital is a size, wherever it stands without brackets.
inline bool isSizeName(llvm::StringRef name) { return name[0] >= 'A' && name[0] <= 'Z'; }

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
    /// `%` is written as a Div with this flag, since no node computes it.
    bool isRemainder = false;
  };

  Kind kind = Kind::Integer;
  /// Where it starts.
  Location location;
  llvm::StringRef name = {};
  double value = 0;
  std::vector<Expr> operands = {};
  std::vector<Operator> operators = {};
  /// For a size that came in a setting: how many calls up the kernel is that declares it.
  unsigned outer = 0;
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
  /// A format, or a parameter.
  Name type;
  bool isByValue = false;
  std::vector<Expr> shape = {};
  std::optional<Expr> major = {}, multiple = {};
  /// The number that a setting has put in the place of its elements.
  std::optional<Expr> constant = {};

  /// Of an instance's tensor.
  Format format() const { return *findFormat(type.name); }
};

/// `name = value` or `name.attribute = value`. It also declares a parameter with its default.
struct Setting : Name {
  llvm::StringRef attribute;
  Expr value;
};
using Settings = std::vector<Setting>;

/// `name<settings>`
struct Reference : Name {
  Settings settings = {};
};
using Pipeline = std::vector<Reference>;

struct Definition {
  /// An Access.
  Expr target;
  bool accumulates = false;
  Expr value;
};

struct Kernel;

struct Result : Name {
  bool accumulates = false;
};

struct Call {
  std::vector<Result> results;
  Reference callee;
  std::vector<Expr> arguments;
  /// Set in an instance. The arguments are then the names of tensors, one for each of its inputs,
  /// and there is a result for each of its outputs.
  std::shared_ptr<const Kernel> instance = nullptr;
};

using Statement = std::variant<Definition, Call>;

/// What a statement defines.
inline std::vector<Name> targetsOf(const Statement &statement) {
  if (const auto *definition = std::get_if<Definition>(&statement))
    return {{definition->target.name, definition->target.location}};
  const std::vector<Result> &results = std::get<Call>(statement).results;
  return {results.begin(), results.end()};
}

struct Schedule : Name {
  std::optional<Expr> when;
  std::vector<Directive> directives;
};

/// A kernel as it is written, or an *instance* of one: a copy with no parameters and no pipeline,
/// in which every call has its own instance.
struct Kernel : Name {
  Settings parameters = {};
  /// Not empty if the kernel is written as `= a | b`, in the place of all that follows.
  Pipeline pipeline = {};
  std::vector<Tensor> inputs = {}, outputs = {};
  /// Of every `where` line.
  std::vector<Expr> conditions = {};
  std::vector<Statement> statements = {};

  /// Declared tensors that are not in the signature: dropped outputs, constants, and what passes
  /// along a pipeline.
  std::vector<Tensor> locals = {};
  /// Whether a setting has taken a tensor out, so that whatever only it needed goes too.
  bool isPruned = false;
  std::vector<Schedule> schedules = {};
};

struct File {
  std::vector<Name> imports;
  std::vector<Function> functions;
  std::vector<Kernel> kernels;
  std::vector<Schedule> schedules;
};

} // namespace octile::dsl::syntax
