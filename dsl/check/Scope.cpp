// Looks up tensors, proves that subscripts fit, and finds the definition behind each read.

#include "dsl/check/Scope.h"

#include "dsl/kernel/Error.h"

using llvm::StringRef;

namespace octile::dsl {

Scope::Scope(const syntax::Kernel &source, const Kernel &kernel, Algebra &algebra)
    : source(source), kernel(kernel), algebra(algebra), graph(algebra.graph),
      names(namesOf(kernel.tensors)) {
  for (auto [position, tensor] : llvm::enumerate(kernel.tensors))
    symbols[tensor.name] = {tensor.name, position, tensor.shape, {}};
}

Symbol *Scope::find(StringRef name) {
  auto found = symbols.find(name);
  return found == symbols.end() ? nullptr : &found->second;
}

Symbol &Scope::get(StringRef name, size_t rank, Location location) {
  Symbol *symbol = find(name);
  if (!symbol) {
    for (const syntax::Definition &definition : source.definitions)
      if (definition.target.name == name)
        throw SpecError(location, quote(name) + " is used before it is defined")
            .note("its definition is here", definition.target.location);
    throw SpecError(location, "unknown tensor " + quote(name)).suggest(name, names, "tensors");
  }
  if (symbol->shape.size() != rank)
    throw SpecError(location, quote(name) + " has " +
                                  countOf(symbol->shape.size(), "axis", "axes") + ", but " +
                                  countOf(rank, "subscript", "subscripts"))
        .note("it is declared here",
              symbol->tensor ? kernel.tensors[*symbol->tensor].location : locationOf(*symbol));
  return *symbol;
}

bool Scope::fits(const Node *subscript, const Node *length, const std::vector<Polynomial> &facts) {
  return subscript->readsMemory || algebra.provesInside(subscript, length, facts);
}

void Scope::checkFit(const Symbol &symbol, const Nodes &subscripts, const syntax::Expr &access,
                     const std::vector<Polynomial> &facts) {
  for (auto [subscript, length, written] : llvm::zip(subscripts, symbol.shape, access.operands)) {
    if (!length || fits(subscript, length, facts))
      continue;
    SpecError error(written.location, "subscript " + quote(graph.spell(subscript)) +
                                          " may not fit this axis of " + quote(symbol.name) +
                                          ", which has " + graph.spell(length) + " elements");
    for (const Node *index : subscript->indices)
      error.notes.push_back(
          {quote(index->name) + " runs from 0 up to " + graph.spell(index->extent()), {}});
    if (subscript->op == Op::Size)
      throw std::move(error).note("letter case matters: " + quote(graph.spell(subscript)) +
                                  " is a size, and an index starts in lower case");
    if (length->op == Op::CeilDiv && subscript->indices.size() == 1 &&
        subscript->indices[0]->extent() == length->operands[0])
      throw std::move(error).note(
          quote(subscript->indices[0]->name + "/" + graph.spell(length->operands[1])) + " fits");
    throw std::move(error);
  }
}

const Node *Scope::read(const Symbol &symbol, const Nodes &subscripts,
                        const std::vector<Polynomial> &facts) {
  if (!symbol.tensor)
    return readDefinition(symbol, subscripts, facts);
  const Tensor &tensor = kernel.tensors[*symbol.tensor];
  Node element{.op = Op::Load,
               .type = tensor.format == Format::I32 ? Type::Integer : Type::Number,
               .operands = subscripts,
               .symbol = *symbol.tensor,
               .location = graph.here};
  if (tensor.access == Access::Input) {
    // A subscript that needs a condition to fit may be read where the condition does not hold.
    for (auto [subscript, length] : llvm::zip(element.operands, tensor.shape))
      if (!subscript->readsMemory && !facts.empty())
        subscript = algebra.clamp(subscript, length);
    return graph.make(std::move(element));
  }
  if (symbol.parts.empty())
    throw SpecError(graph.here, "output " + quote(symbol.name) + " is read before it is defined")
        .note("define it first; to add into what the caller passes, write '+='");
  if (tensor.access == Access::Accumulate)
    throw SpecError(graph.here, quote(symbol.name) + " is added into, so it cannot be read")
        .note("define the value as a temporary, then add that and read that");
  const Node *value = readDefinition(symbol, subscripts, facts);
  if (tensor.format == Format::I32)
    return value;
  // A scatter's element may hold another point's value, so the read names none.
  if (definitions[value->symbol].isScatter)
    std::ranges::fill(element.operands, graph.integer(-1));
  element.op = Op::Stored;
  element.operands.push_back(value);
  return graph.make(std::move(element));
}

/// Whether `subscript` is `pattern` with something in the place of each index.
bool Scope::matchForm(const Node *pattern, const Node *subscript, Substitution &substitution) {
  graph.spend();
  if (pattern->indices.empty())
    return pattern == subscript;
  if (pattern->op == Op::Index)
    return substitution.try_emplace(pattern, subscript).first->second == subscript;
  return pattern->op == subscript->op && pattern->symbol == subscript->symbol &&
         pattern->type == subscript->type && !isReduction(pattern->op) &&
         llvm::all_of_zip(pattern->operands, subscript->operands, [&](auto *part, auto *given) {
           return matchForm(part, given, substitution);
         });
}

/// Finds values of the indices in `pattern` that make it equal `subscript`, on an axis of `length`.
bool Scope::solve(const Node *pattern, const Node *subscript, Substitution &substitution,
                  const Node *length) {
  if (Substitution attempt = substitution; matchForm(pattern, subscript, attempt)) {
    substitution = std::move(attempt);
    return true;
  }
  if (length && subscript->readsMemory)
    subscript = algebra.clamp(subscript, length);
  // Any point of a block will do, so take its first.
  if (pattern->op == Op::Div)
    return solve(pattern->operands[0], graph.apply(Op::Mul, {subscript, pattern->operands[1]}),
                 substitution);
  if (pattern->indices.size() != 1)
    return false;
  const Node *index = pattern->indices[0];
  auto [step, offset] = algebra.expand(pattern).divide(index);
  return step == 1 && indicesOf(offset.atoms()).empty() &&
         matchForm(index, algebra.collapse(algebra.subtract(algebra.expand(subscript), offset)),
                   substitution);
}

const Node *Scope::readDefinition(const Symbol &symbol, const Nodes &subscripts,
                                  const std::vector<Polynomial> &facts) {
  graph.spend(symbol.parts.size());
  for (unsigned number : symbol.parts) {
    const Definition &definition = definitions[number];
    Substitution substitution;
    auto solves = [&](auto axis) {
      auto [pattern, given, length] = axis;
      return solve(pattern, given, substitution, length);
    };
    // A loaded subscript could fall in any of several parts, unless this one spans its axis.
    auto isCovered = [&](auto entry) {
      auto [index, position] = entry;
      if (!position->readsMemory)
        return fits(position, index->extent(), facts);
      return symbol.parts.size() == 1 ||
             llvm::is_contained(llvm::zip(definition.subscripts, symbol.shape),
                                std::tuple(index, index->extent()));
    };
    if (!llvm::all_of(llvm::zip(definition.subscripts, subscripts, symbol.shape), solves) ||
        !llvm::all_of(substitution, isCovered))
      continue;
    Node read{.op = Op::Read, .type = definition.value->type, .symbol = number};
    read.location = graph.here;
    read.depth = definition.value->depth + (definition.value->op == Op::Read ? 1 : 0);
    for (const Node *parameter : definition.parameters)
      read.operands.push_back(algebra.clamp(substitution[parameter], parameter->extent()));
    return graph.make(std::move(read));
  }
  throw SpecError(graph.here, "no one definition of " + quote(symbol.name) +
                                  " provably covers these subscripts")
      .note("read it with subscripts of the form that defines it", locationOf(symbol));
}

/// The element that the subscripts name when every index is 0.
Nodes Scope::originOf(const Nodes &subscripts) {
  Substitution zeros;
  for (const Node *index : indicesOf(subscripts))
    zeros[index] = graph.integer(0);
  Nodes origin;
  for (const Node *subscript : subscripts)
    origin.push_back(substitute(subscript, zeros, graph));
  return origin;
}

/// Whether `other` provably writes the first element of `part`, once the sizes are large.
bool Scope::startsInside(const Definition &part, const Definition &other) {
  constexpr int64_t kLarge = 1 << 16;
  Substitution substitution;
  auto solves = [&](auto *pattern, auto *given) {
    return !pattern->readsMemory && !given->readsMemory && solve(pattern, given, substitution);
  };
  auto isReached = [&](auto entry) {
    const Node *extent = entry.first->extent();
    std::vector<Polynomial> facts;
    if (extent->op != Op::Constant)
      facts.push_back(algebra.add(algebra.expand(extent), -kLarge));
    return fits(entry.second, extent, facts);
  };
  return llvm::all_of_zip(other.subscripts, originOf(part.subscripts), solves) &&
         llvm::all_of(substitution, isReached);
}

/// Throws SpecError if two definitions of one symbol are known to meet in an element.
void Scope::checkApart(const Symbol &symbol, const Definition &earlier,
                       const Definition &definition) {
  auto isEqual = [&](auto *lhs, auto *rhs) { return algebra.expand(lhs) == algebra.expand(rhs); };
  // Points of a `+=` may meet at loaded positions.
  if (symbol.tensor && kernel.tensors[*symbol.tensor].access == Access::Accumulate &&
      earlier.mayCollide && definition.mayCollide)
    return;
  if (!symbol.tensor ||
      llvm::all_of_zip(originOf(earlier.subscripts), originOf(definition.subscripts), isEqual))
    throw SpecError(definition.location, quote(symbol.name) + " is defined twice")
        .note("the first definition is here", earlier.location);
  if (earlier.conditions.empty() && definition.conditions.empty() &&
      (startsInside(definition, earlier) || startsInside(earlier, definition)))
    throw SpecError(definition.location, "two parts of " + quote(symbol.name) + " overlap")
        .note("the other is here", earlier.location)
        .note("the parts are written in no order; to set some elements apart, use 'select'");
}

Symbol &Scope::define(StringRef name, Definition checked) {
  auto number = static_cast<unsigned>(definitions.size());
  const Definition &definition = definitions.emplace_back(std::move(checked));
  graph.here = definition.location;
  if (Symbol *symbol = find(name)) {
    for (unsigned earlier : symbol->parts)
      checkApart(*symbol, definitions[earlier], definition);
    symbol->parts.push_back(number);
    return *symbol;
  }

  Symbol &temporary = symbols[name] = {name, std::nullopt, {}, {number}};
  names.push_back(name.str());
  for (const Node *subscript : definition.subscripts) {
    const Node *length = nullptr;
    if (subscript->op == Op::Index)
      length = subscript->extent();
    else if (subscript->op == Op::Div && subscript->operands[0]->op == Op::Index)
      length = graph.apply(Op::CeilDiv, {subscript->operands[0]->extent(), subscript->operands[1]});
    temporary.shape.push_back(length);
  }
  return temporary;
}

} // namespace octile::dsl
