// The tensors and temporaries of a kernel, and what reading one of their elements means.

#pragma once

#include "dsl/check/Algebra.h"
#include "dsl/check/Substitute.h"
#include "dsl/syntax/Syntax.h"

#include "llvm/ADT/StringMap.h"

namespace octile::dsl {

/// An input, an output or a temporary.
struct Symbol {
  struct Definition {
    Location location;
    Nodes subscripts;
    const Node *value;
    /// Whether a `where` may leave some of its elements out.
    bool isConditional;
  };

  llvm::StringRef name;
  /// Its place in Kernel::tensors, unless it is a temporary.
  std::optional<unsigned> tensor;
  /// An axis of a temporary is null if its subscript is neither an index nor a block of one.
  Nodes shape;
  std::vector<Definition> definitions;
  /// The indices of its definitions that a `where` equates with a value of each element, as
  /// `e == expert[m]` does in `z[m] = w[e]`.
  Nodes equated = {};
};

class Scope {
public:
  Scope(const syntax::Kernel &source, const Kernel &kernel, Algebra &algebra);

  Symbol *find(llvm::StringRef name);
  /// Throws SpecError if there is no such symbol, or if it has another rank.
  Symbol &get(llvm::StringRef name, size_t rank, Location location);

  /// Throws SpecError unless each subscript of `access` provably fits its axis, given `facts`.
  void checkFit(const Symbol &symbol, const Nodes &subscripts, const syntax::Expr &access,
                const std::vector<Polynomial> &facts);

  /// The value of `symbol[subscripts]`: a load, or the definition with these subscripts put in.
  const Node *read(const Symbol &symbol, const Nodes &subscripts,
                   const std::vector<Polynomial> &facts);

  /// Adds the definition of a temporary, or of a part of an output.
  Symbol &define(llvm::StringRef name, Symbol::Definition definition);

private:
  bool fits(const Node *subscript, const Node *length, const std::vector<Polynomial> &facts);
  bool matchForm(const Node *pattern, const Node *subscript, Substitution &substitution);
  bool solve(const Node *pattern, const Node *subscript, Substitution &substitution);
  const Node *instantiate(const Symbol &symbol, const Nodes &subscripts,
                          const std::vector<Polynomial> &facts);
  Nodes originOf(const Nodes &subscripts);
  bool startsInside(const Symbol::Definition &part, const Symbol::Definition &other);
  void checkApart(const Symbol &symbol, const Symbol::Definition &earlier,
                  const Symbol::Definition &definition);

  const syntax::Kernel &source;
  const Kernel &kernel;
  Algebra &algebra;
  Graph &graph;
  llvm::StringMap<Symbol> symbols;
  std::vector<std::string> names;
};

} // namespace octile::dsl
