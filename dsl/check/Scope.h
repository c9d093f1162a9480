// The tensors and temporaries of a kernel, and what reading one of their elements means.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"
#include "dsl/check/Substitute.h"
#include "dsl/kernel/Error.h"
#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/StringMap.h"

namespace octile::dsl {

/// An input, an output or a temporary.
struct Symbol {
  llvm::StringRef name;
  /// Its place in Kernel::tensors, unless it is a temporary.
  std::optional<unsigned> tensor;
  /// An axis of a temporary is null if its subscript is neither an index nor a block of one.
  Nodes shape;
  /// The numbers of its definitions.
  std::vector<unsigned> parts = {};
  /// Whether the kernel in which it has this name may only read it.
  bool isInput = false;
  /// The type of a temporary that has a declaration, as a callee's output does.
  std::optional<Format> format = std::nullopt;
  /// The number that a setting has put in the place of its elements.
  const Node *constant = nullptr;

  /// Whether each part of a temporary with no declaration can be read as a whole number, and
  /// whether one of them then rounds a quotient down.
  bool holdsIntegers = false, hasQuotient = false;

  bool isDeclared() const { return tensor || format; }

  /// An owner that an equality has brought to its definitions, as `e == expert[m]` does to `z[m]`.
  struct Equated {
    const Node *owner;
    /// The text of each left-hand subscript that has an index of the equality, or nothing.
    std::vector<std::string> members;
  };
  std::vector<Equated> equated = {};
};

class Scope {
public:
  /// A caller and its callees each have a scope, and share their `definitions`.
  Scope(const syntax::Kernel &source, Definitions &definitions, Algebra &algebra);

  Symbol &declare(Symbol symbol);
  Symbol *find(llvm::StringRef name);
  /// Throws SpecError if there is no such symbol.
  Symbol &get(llvm::StringRef name, Location location);
  /// Throws SpecError if there is no such symbol, or if it has another rank.
  Symbol &get(llvm::StringRef name, size_t rank, Location location);

  /// Throws SpecError unless each subscript of `access` provably fits its axis, given `facts`.
  void checkFit(const Symbol &symbol, const Nodes &subscripts, const syntax::Expr &access,
                const std::vector<Polynomial> &facts);

  /// The type of the elements of `symbol`. A temporary that holds integers can be read as either.
  Type typeOf(const Symbol &symbol) const;

  /// The value of `symbol[subscripts]`: a Load, or a Read of the definition that covers it.
  const Node *read(const Symbol &symbol, Type type, const Nodes &subscripts,
                   const std::vector<Polynomial> &facts);

  /// Adds the definition of a temporary, or of a part of an output. `whole` is the value as a whole
  /// number, if the temporary has no declaration and it is one.
  Symbol &define(llvm::StringRef name, Definition definition, const Node *whole);

  /// Whether the parts of `symbol` provably give every element of its shape.
  bool isWhole(const Symbol &symbol);

  /// The same, for one part that may be written at digits, as `y[c / J, c % J]` is.
  bool isAllWritten(const Symbol &symbol);

  /// Whether a gather has met the masks of a definition.
  bool isGathered(unsigned part) const {
    return definitions[part].masked || definitions[readingOf(part, Type::Integer)].masked;
  }

  Location locationOf(const Symbol &symbol) const { return definitions[symbol.parts[0]].location; }

  Definitions &definitions;
  /// For Definition::body.
  size_t body = 0;

private:
  bool fits(const Node *subscript, const Node *length, const std::vector<Polynomial> &facts);
  bool matchForm(const Node *pattern, const Node *subscript, Substitution &substitution);
  bool solve(const Node *pattern, const Node *subscript, Substitution &substitution,
             const Node *length = nullptr);
  Nodes joinDigits(const Definition &definition, const Nodes &subscripts, const Nodes &shape,
                   Substitution &substitution);
  const Node *readDefinition(const Symbol &symbol, Type type, const Nodes &subscripts,
                             const std::vector<Polynomial> &facts);
  const Node *readAcrossParts(const Symbol &symbol, Type type, const Nodes &subscripts);
  const Node *readTemporary(const Symbol &symbol, Type type, const Nodes &subscripts,
                            const std::vector<Polynomial> &facts);
  const Node *readScattered(const Symbol &symbol, Type type, const Nodes &subscripts);
  const Node *readAddedInto(const Symbol &symbol, Node element,
                            const std::vector<Polynomial> &facts);
  const Node *makeRead(unsigned part, Type type, const Substitution &positions);
  unsigned readingOf(unsigned part, Type type) const;
  unsigned maskedOf(unsigned part);
  Definition blankOf(const Symbol &symbol, const Nodes &shape);
  unsigned tableOf(const Symbol &symbol, Type type, const Nodes &shape);
  const Node *lookUp(const Symbol &symbol, Node element, const std::vector<Polynomial> &facts);
  Nodes clampedUnder(const std::vector<Polynomial> &facts, Nodes subscripts, const Nodes &shape);
  Format roundingOf(const Symbol &symbol) const;
  bool isScattered(const Symbol &symbol) const;
  SpecError notCovered(const Symbol &symbol) const;
  std::optional<std::vector<Polynomial>> filledShape(const Symbol &symbol);
  bool isShapeOf(const Symbol &symbol, const std::optional<std::vector<Polynomial>> &filled);
  Nodes shapeOfTemporary(const Symbol &symbol);
  Nodes originOf(const Nodes &subscripts);
  bool startsInside(const Definition &part, const Definition &other);
  bool scattersOver(const Symbol &symbol, const Definition &scatter, const Definition &part);
  bool writesOver(const Symbol &symbol, const Definition &scatter);
  Symbol &mergeParts(Symbol &symbol);
  void checkApart(const Symbol &symbol, const Definition &earlier, const Definition &definition);

  const syntax::Kernel &source;
  const Kernel &kernel;
  Algebra &algebra;
  Graph &graph;
  llvm::StringMap<Symbol> symbols;
  std::vector<std::string> names;
};

} // namespace octile::dsl
