// Looks up tensors, proves that subscripts fit, and finds the definition behind each read.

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

const Node *Scope::read(const Symbol &symbol, const Nodes &subscripts,
                        const std::vector<Polynomial> &facts) {
  if (symbol.constant)
    return symbol.constant;
  bool isInput = symbol.tensor && kernel.tensors[*symbol.tensor].access == Access::Input;
  if (!isInput && symbol.parts.empty())
    throw SpecError(graph.here, "output " + quote(symbol.name) + " is read before it is defined")
        .note("define it first; to add into what the caller passes, write '+='");
  if (!symbol.tensor) {
    // A matmul sees from the rounding that its operand is FP8, even if that comes from a workspace.
    const Node *value = readDefinition(symbol, subscripts, facts);
    const Node *first = definitions[symbol.parts[0]].value;
    bool isRounded = first->op == Op::Round && llvm::all_of(symbol.parts, [&](unsigned part) {
                       return definitions[part].value->op == Op::Round &&
                              definitions[part].value->symbol == first->symbol;
                     });
    return isRounded ? graph.round(value, static_cast<Format>(first->symbol)) : value;
  }
  const Tensor &tensor = kernel.tensors[*symbol.tensor];
  Node element{.op = Op::Load,
               .type = isInteger(tensor.format) ? Type::Integer : Type::Number,
               .operands = subscripts,
               .symbol = *symbol.tensor,
               .location = graph.here};
  if (isInput) {
    // A subscript that needs a condition to fit may be read where the condition does not hold.
    for (auto [subscript, length] : llvm::zip(element.operands, tensor.shape))
      if (!subscript->readsMemory && !facts.empty())
        subscript = algebra.clamp(subscript, length);
    return graph.make(std::move(element));
  }
  if (tensor.access == Access::Accumulate)
    return readAddedInto(symbol, std::move(element), facts);
  const Node *value = readDefinition(symbol, subscripts, facts);
  if (isInteger(tensor.format))
    return value;
  // A scatter's element may hold another point's value, so the reference must not compare with it.
  if (value->op == Op::Read && definitions[value->symbol].isScatter)
    std::ranges::fill(element.operands, graph.integer(-1));
  element.op = Op::Stored;
  element.operands.push_back(value);
  return graph.make(std::move(element));
}

/// Where each element gets one addition, a reader can compute the sum for itself, and so share the
/// launch. Otherwise it runs in a later launch, and loads the total.
const Node *Scope::readAddedInto(const Symbol &symbol, Node element,
                                 const std::vector<Polynomial> &facts) {
  definitions[symbol.parts[0]].isFinal = true;
  Nodes subscripts = element.operands;
  for (auto [subscript, length] : llvm::zip(element.operands, symbol.shape))
    if (!subscript->readsMemory && !facts.empty())
      subscript = algebra.clamp(subscript, length);
  if (!isWhole(symbol)) {
    element.op = Op::Lookup;
    return graph.make(std::move(element));
  }
  const Node *total =
      graph.apply(Op::Add, {graph.make(element), readDefinition(symbol, subscripts, facts)});
  if (element.type == Type::Integer)
    return total;
  element.op = Op::Stored;
  element.operands.push_back(total);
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
    return makeRead(number, substitution);
  }
  if (isWhole(symbol))
    return readAcrossParts(symbol, subscripts);
  throw SpecError(graph.here, "no one definition of " + quote(symbol.name) +
                                  " provably covers these subscripts")
      .note("read it with subscripts of the form that defines it", locationOf(symbol));
}

const Node *Scope::makeRead(unsigned part, const Substitution &positions) {
  const Definition &definition = definitions[part];
  Node read{.op = Op::Read, .type = definition.value->type, .symbol = part};
  read.location = graph.here;
  read.depth = definition.value->depth + (definition.value->op == Op::Read ? 1 : 0);
  for (const Node *parameter : definition.parameters)
    read.operands.push_back(algebra.clamp(positions.lookup(parameter), parameter->extent()));
  return graph.make(std::move(read));
}

/// Selects the part that holds the element. The parts are boxes, and leave no gap.
const Node *Scope::readAcrossParts(const Symbol &symbol, const Nodes &subscripts) {
  const Node *value = graph.constant(definitions[symbol.parts[0]].value->type, 0);
  for (unsigned part : llvm::reverse(symbol.parts)) {
    const Node *holds = graph.constant(Type::Truth, 1);
    auto require = [&](Op op, const Node *lhs, const Node *rhs) {
      const Node *test = graph.apply(op, {lhs, rhs});
      if (!llvm::all_of(algebra.factsOf(test), [&](auto &fact) { return algebra.proves(fact); }) ||
          test->op == Op::Constant)
        holds = graph.apply(Op::And, {holds, test});
    };
    Substitution positions;
    for (auto [pattern, given, length] :
         llvm::zip_equal(definitions[part].subscripts, subscripts, symbol.shape)) {
      auto [start, count, stride] = *progressionOf(pattern, algebra);
      const Node *offset =
          algebra.collapse(algebra.subtract(algebra.expand(algebra.clamp(given, length)), start));
      const Node *step = graph.apply(Op::Div, {offset, graph.integer(stride)});
      require(Op::GreaterEqual, offset, graph.integer(0));
      require(Op::Less, step, algebra.collapse(count));
      require(Op::Equal, graph.apply(Op::Mul, {step, graph.integer(stride)}), offset);
      for (const Node *atom : algebra.expand(pattern).atoms())
        if (!atom->indices.empty())
          solve(atom, step, positions);
    }
    value = graph.apply(Op::Select, {holds, makeRead(part, positions), value});
  }
  return value;
}

std::optional<std::vector<Polynomial>> Scope::filledShape(const Symbol &symbol) {
  return shapeFilledBy(
      llvm::map_to_vector(symbol.parts,
                          [&](unsigned part) -> const Definition * { return &definitions[part]; }),
      algebra);
}

bool Scope::isWhole(const Symbol &symbol) {
  std::optional<std::vector<Polynomial>> filled = filledShape(symbol);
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

/// Throws SpecError if two definitions of one symbol are known to meet in an element.
void Scope::checkApart(const Symbol &symbol, const Definition &earlier,
                       const Definition &definition) {
  auto isEqual = [&](auto *lhs, auto *rhs) { return algebra.expand(lhs) == algebra.expand(rhs); };
  // Points of a `+=` may meet at loaded positions.
  if (symbol.tensor && kernel.tensors[*symbol.tensor].access == Access::Accumulate &&
      earlier.mayCollide && definition.mayCollide)
    return;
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

Symbol &Scope::define(StringRef name, Definition checked) {
  const Definition &definition = definitions.emplace_back(std::move(checked));
  graph.here = definition.location;
  Symbol &symbol = find(name) ? get(name, definition.subscripts.size(), definition.location)
                              : declare({name, std::nullopt, {}});
  for (unsigned earlier : symbol.parts) {
    if (definitions[earlier].isFinal)
      throw SpecError(definition.location, quote(name) + " is added into after it has been read")
          .note("put all the additions ahead of the first read");
    checkApart(symbol, definitions[earlier], definition);
  }
  symbol.parts.push_back(definitions.size() - 1);
  if (!symbol.isDeclared())
    symbol.shape = shapeOfTemporary(symbol);
  return symbol;
}

} // namespace octile::dsl
