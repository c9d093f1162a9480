// Looks up tensors, proves that subscripts fit, and keeps the parts of a tensor apart.

#include "dsl/check/Scope.h"

#include "dsl/check/Coverage.h"
#include "dsl/compose/Settings.h"
#include "dsl/kernel/Error.h"

using llvm::StringRef;

namespace octile::dsl {

Scope::Scope(const syntax::Kernel &source, Definitions &definitions, Algebra &algebra)
    : definitions(definitions), source(source), kernel(algebra.graph.kernel), algebra(algebra),
      graph(algebra.graph) {}

Symbol &Scope::declare(Symbol symbol) {
  names.push_back(symbol.name.str());
  return symbols[symbol.name] = std::move(symbol);
}

Symbol *Scope::find(StringRef name) {
  auto found = symbols.find(name);
  return found == symbols.end() ? nullptr : &found->second;
}

Symbol &Scope::get(StringRef name, Location location) {
  if (Symbol *symbol = find(name))
    return *symbol;
  for (const syntax::Statement &statement : source.statements)
    for (syntax::Name target : syntax::targetsOf(statement))
      if (target.name == name)
        throw SpecError(location, quote(name) + " is used before it is defined")
            .note("its definition is here", target.location);
  throw SpecError(location, "unknown tensor " + quote(name)).suggest(name, names, "tensors");
}

Symbol &Scope::get(StringRef name, size_t rank, Location location) {
  Symbol &symbol = get(name, location);
  if (symbol.shape.size() == rank)
    return symbol;
  SpecError error(location, quote(name) + " has " + countOf(symbol.shape.size(), "axis", "axes") +
                                ", but " + countOf(rank, "subscript", "subscripts"));
  if (const syntax::Tensor *declared = findTensor(source, name))
    throw std::move(error).note("it is declared here", declared->location);
  throw std::move(error).note("it is declared here", locationOf(symbol));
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

std::optional<std::vector<Polynomial>> Scope::filledShape(const Symbol &symbol) {
  return shapeFilledBy(
      llvm::map_to_vector(symbol.parts,
                          [&](unsigned part) -> const Definition * { return &definitions[part]; }),
      algebra);
}

bool Scope::isWhole(const Symbol &symbol) { return isShapeOf(symbol, filledShape(symbol)); }

bool Scope::isAllWritten(const Symbol &symbol) {
  if (symbol.parts.size() != 1)
    return isWhole(symbol);
  Definition box = withoutDigits(definitions[symbol.parts[0]], algebra);
  return isShapeOf(symbol, shapeFilledBy({&box}, algebra));
}

bool Scope::isShapeOf(const Symbol &symbol, const std::optional<std::vector<Polynomial>> &filled) {
  return filled &&
         llvm::all_of_zip(*filled, symbol.shape, [&](const Polynomial &length, const Node *extent) {
           return extent && length == algebra.expand(extent);
         });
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

/// Whether `part` takes all of the axes on which `scatter` has loaded positions, and both start at
/// the same place on the others.
bool Scope::scattersOver(const Symbol &symbol, const Definition &scatter, const Definition &part) {
  if (!scatter.hasLoadedPosition() || part.hasLoadedPosition() || !part.conditions.empty())
    return false;
  for (auto [loaded, plain, length] :
       llvm::zip(scatter.subscripts, part.subscripts, symbol.shape)) {
    bool spans = plain->op == Op::Index && (!symbol.isDeclared() || plain->extent() == length);
    if (loaded->readsMemory ? !spans : originOf({loaded}) != originOf({plain}))
      return false;
  }
  return true;
}

/// Throws SpecError if two definitions of one symbol are known to meet in an element.
void Scope::checkApart(const Symbol &symbol, const Definition &earlier,
                       const Definition &definition) {
  auto isEqual = [&](auto *lhs, auto *rhs) { return algebra.expand(lhs) == algebra.expand(rhs); };
  // Points of a `+=` may meet at loaded positions.
  if (definition.accumulates && (!symbol.tensor || (earlier.mayCollide && definition.mayCollide)))
    return;
  if (!definition.accumulates &&
      (scattersOver(symbol, definition, earlier) || scattersOver(symbol, earlier, definition)))
    throw SpecError(definition.location, "two parts of " + quote(symbol.name) + " overlap")
        .note("the other is here", earlier.location)
        .note("a scatter can write only over one earlier definition of all the elements, which "
              "has no owner");
  if (llvm::all_of_zip(originOf(earlier.subscripts), originOf(definition.subscripts), isEqual))
    throw SpecError(definition.location, quote(symbol.name) + " is defined twice")
        .note("the first definition is here", earlier.location);
  if (earlier.conditions.empty() && definition.conditions.empty() &&
      (startsInside(definition, earlier) || startsInside(earlier, definition)))
    throw SpecError(definition.location, "two parts of " + quote(symbol.name) + " overlap")
        .note("the other is here", earlier.location)
        .note("the parts are written in no order; to set some elements apart, use 'select'");
}

Nodes Scope::shapeOfTemporary(const Symbol &symbol) {
  Nodes shape;
  if (auto filled = symbol.parts.size() > 1 ? filledShape(symbol) : std::nullopt) {
    for (const Polynomial &length : *filled)
      shape.push_back(algebra.collapse(length));
    return shape;
  }
  for (const Node *subscript : definitions[symbol.parts.back()].subscripts) {
    const Node *length = nullptr;
    if (subscript->op == Op::Index)
      length = subscript->extent();
    else if (subscript->op == Op::Div && subscript->operands[0]->op == Op::Index)
      length = graph.apply(Op::CeilDiv, {subscript->operands[0]->extent(), subscript->operands[1]});
    shape.push_back(symbol.parts.size() == 1 || length == symbol.shape[shape.size()] ? length
                                                                                     : nullptr);
  }
  return shape;
}

/// Whether `scatter` lands on the elements of `symbol`, all of which one definition has given.
bool Scope::writesOver(const Symbol &symbol, const Definition &scatter) {
  if (scatter.accumulates || !scatter.hasLoadedPosition() || symbol.parts.size() != 1)
    return false;
  Definition fill = definitions[symbol.parts[0]];
  // A condition with no index lets both write everything, or neither anything.
  llvm::erase_if(fill.conditions, [&](const Node *condition) {
    return condition->indices.empty() && llvm::is_contained(scatter.conditions, condition);
  });
  return isShapeOf(symbol, shapeFilledBy({&fill}, algebra)) && fill.ownership.empty() &&
         (symbol.isDeclared() || scattersOver(symbol, scatter, fill));
}

/// The parts of a tensor are written in no order. So these go into a table, in turn, and a copy of
/// that takes their place.
Symbol &Scope::mergeParts(Symbol &symbol) {
  Definition copy = blankOf(symbol, symbol.shape);
  copy.tensor = symbol.tensor;
  copy.conditions = std::exchange(definitions[symbol.parts[0]].conditions, {});
  for (unsigned part : symbol.parts)
    definitions[part].tensor.reset();
  Type type = symbol.isDeclared() ? typeOf(symbol) : Type::Number;
  copy.value = graph.round(readScattered(symbol, type, copy.subscripts), roundingOf(symbol));
  const Node *whole =
      symbol.holdsIntegers ? readScattered(symbol, Type::Integer, copy.subscripts) : nullptr;
  symbol.parts.clear();
  return define(symbol.name, std::move(copy), whole);
}

Symbol &Scope::define(StringRef name, Definition checked, const Node *whole) {
  auto number = static_cast<unsigned>(definitions.size());
  // A conversion can wait for the reader, unless it is what the points add up.
  if (whole && !checked.accumulates && checked.value == graph.apply(Op::ToNumber, {whole}))
    checked.value = whole;
  checked.hasWholeTwin = whole && whole != checked.value;
  definitions.push_back(checked);
  if (std::exchange(checked.hasWholeTwin, false)) {
    checked.value = whole;
    definitions.push_back(std::move(checked));
  }
  const Definition &definition = definitions[number];
  graph.here = definition.location;
  Symbol &symbol = find(name) ? get(name, definition.subscripts.size(), definition.location)
                              : declare({name, std::nullopt, {}});
  if (writesOver(symbol, definition)) {
    symbol.holdsIntegers &= whole != nullptr;
    symbol.parts.push_back(number);
    return mergeParts(symbol);
  }
  for (unsigned earlier : symbol.parts) {
    if (definitions[earlier].isFinal)
      throw SpecError(definition.location,
                      quote(name) + (definition.accumulates ? " is added into" : " is written") +
                          " after it has been read")
          .note(definition.accumulates ? "put all the additions ahead of the first read"
                                       : "put all its parts ahead of the first read");
    checkApart(symbol, definitions[earlier], definition);
  }
  symbol.holdsIntegers = whole && (symbol.parts.empty() || symbol.holdsIntegers);
  symbol.parts.push_back(number);
  if (!symbol.isDeclared())
    symbol.shape = shapeOfTemporary(symbol);
  return symbol;
}

} // namespace octile::dsl
