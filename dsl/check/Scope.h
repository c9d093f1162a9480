// The tensors and temporaries of a kernel, and what reading one of their elements means.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Definition.h"
#include "dsl/check/Substitute.h"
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

  /// The value of `symbol[subscripts]`: a Load, or a Read of the definition that covers it.
  const Node *read(const Symbol &symbol, const Nodes &subscripts,
                   const std::vector<Polynomial> &facts);

  /// Adds the definition of a temporary, or of a part of an output.
  Symbol &define(llvm::StringRef name, Definition definition);

  /// Whether the parts of `symbol` provably give every element of its shape.
  bool isWhole(const Symbol &symbol);

  Location locationOf(const Symbol &symbol) const { return definitions[symbol.parts[0]].location; }

  Definitions &definitions;

private:
  bool fits(const Node *subscript, const Node *length, const std::vector<Polynomial> &facts);
  bool matchForm(const Node *pattern, const Node *subscript, Substitution &substitution);
  bool solve(const Node *pattern, const Node *subscript, Substitution &substitution,
             const Node *length = nullptr);
  const Node *readDefinition(const Symbol &symbol, const Nodes &subscripts,
                             const std::vector<Polynomial> &facts);
  const Node *readAcrossParts(const Symbol &symbol, const Nodes &subscripts);
  const Node *readAddedInto(const Symbol &symbol, Node element,
                            const std::vector<Polynomial> &facts);
  const Node *makeRead(unsigned part, const Substitution &positions);
  std::optional<std::vector<Polynomial>> filledShape(const Symbol &symbol);
  Nodes shapeOfTemporary(const Symbol &symbol);
  Nodes originOf(const Nodes &subscripts);
  bool startsInside(const Definition &part, const Definition &other);
  void checkApart(const Symbol &symbol, const Definition &earlier, const Definition &definition);

  const syntax::Kernel &source;
  const Kernel &kernel;
  Algebra &algebra;
  Graph &graph;
  llvm::StringMap<Symbol> symbols;
  std::vector<std::string> names;
};

} // namespace octile::dsl
