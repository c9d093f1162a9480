// Finds the definition behind each read of an element.

#include "dsl/check/Coverage.h"
#include "dsl/check/Scope.h"

namespace octile::dsl {

Type Scope::typeOf(const Symbol &symbol) const {
  if (symbol.constant)
    return symbol.constant->type;
  std::optional<Format> format =
      symbol.tensor ? kernel.tensors[*symbol.tensor].format : symbol.format;
  return (format ? isInteger(*format) : symbol.holdsIntegers) ? Type::Integer : Type::Number;
}

const Node *Scope::read(const Symbol &symbol, Type type, const Nodes &subscripts,
                        const std::vector<Polynomial> &facts) {
  if (symbol.constant)
    return symbol.constant;
  bool isInput = symbol.tensor && kernel.tensors[*symbol.tensor].access == Access::Input;
  if (!isInput && symbol.parts.empty())
    throw SpecError(graph.here, "output " + quote(symbol.name) + " is read before it is defined")
        .note("define it first; to add into what the caller passes, write '+='");
  if (!symbol.tensor)
    return readTemporary(symbol, type, subscripts, facts);
  const Tensor &tensor = kernel.tensors[*symbol.tensor];
  Node element{.op = Op::Load,
               .type = type,
               .operands = subscripts,
               .symbol = *symbol.tensor,
               .location = graph.here};
  if (isInput) {
    element.operands = clampedUnder(facts, subscripts, tensor.shape);
    return graph.make(std::move(element));
  }
  if (tensor.access == Access::Accumulate)
    return readAddedInto(symbol, std::move(element), facts);
  const Node *value = readDefinition(symbol, type, subscripts, facts);
  if (!value && !isScattered(symbol))
    throw notCovered(symbol);
  if (!value)
    return lookUp(symbol, std::move(element), facts);
  if (isInteger(tensor.format))
    return value;
  // A scatter's element may hold another point's value, so the reference must not compare with it.
  if (value->op == Op::Read && definitions[value->symbol].isScatter)
    std::ranges::fill(element.operands, graph.integer(-1));
  element.op = Op::Stored;
  element.operands.push_back(value);
  return graph.make(std::move(element));
}

const Node *Scope::readTemporary(const Symbol &symbol, Type type, const Nodes &subscripts,
                                 const std::vector<Polynomial> &facts) {
  if (definitions[symbol.parts[0]].accumulates) {
    const Node *total = readScattered(symbol, type, subscripts);
    return graph.round(total, symbol.format.value_or(Format::F32));
  }
  const Node *value = readDefinition(symbol, type, subscripts, facts);
  if (!value && !isScattered(symbol))
    throw notCovered(symbol);
  if (!value)
    value = readScattered(symbol, type, subscripts);
  // A matmul sees from the rounding that its operand is FP8, even if that comes from a workspace.
  return graph.round(value, roundingOf(symbol));
}

/// The type to which every part of a temporary is rounded last, or else f32.
Format Scope::roundingOf(const Symbol &symbol) const {
  auto formats = llvm::map_range(symbol.parts, [&](unsigned part) {
    const Node *value = definitions[part].value;
    return value->op == Op::Round ? kernel.formatOf(value) : Format::F32;
  });
  // An element that has no value reads as 0, which e8m0 lacks.
  if (!llvm::all_equal(formats) || *formats.begin() == Format::E8M0)
    return symbol.format.value_or(Format::F32);
  return *formats.begin();
}

bool Scope::isScattered(const Symbol &symbol) const {
  return llvm::any_of(symbol.parts,
                      [&](unsigned part) { return definitions[part].hasLoadedPosition(); });
}

SpecError Scope::notCovered(const Symbol &symbol) const {
  return SpecError(graph.here, "no one definition of " + quote(symbol.name) +
                                   " provably covers these subscripts")
      .note("read it with subscripts of the form that defines it", locationOf(symbol));
}

/// An element of an output as the caller will find it. A later launch loads it.
const Node *Scope::lookUp(const Symbol &symbol, Node element,
                          const std::vector<Polynomial> &facts) {
  definitions[symbol.parts[0]].isFinal = true;
  element.op = Op::Lookup;
  element.operands = clampedUnder(facts, element.operands, symbol.shape);
  return graph.make(std::move(element));
}

/// A subscript that needs a condition to fit may be read where the condition does not hold.
Nodes Scope::clampedUnder(const std::vector<Polynomial> &facts, Nodes subscripts,
                          const Nodes &shape) {
  for (auto [subscript, length] : llvm::zip(subscripts, shape))
    if (!subscript->readsMemory && !facts.empty())
      subscript = algebra.clamp(subscript, length);
  return subscripts;
}

/// Where each element gets one addition, a reader can compute the sum for itself, and so share the
/// launch.
const Node *Scope::readAddedInto(const Symbol &symbol, Node element,
                                 const std::vector<Polynomial> &facts) {
  if (!isWhole(symbol))
    return lookUp(symbol, std::move(element), facts);
  definitions[symbol.parts[0]].isFinal = true;
  const Node *addend = readDefinition(symbol, element.type, element.operands, facts);
  element.operands = clampedUnder(facts, element.operands, symbol.shape);
  const Node *total = graph.apply(Op::Add, {graph.make(element), addend});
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
  if (length && subscript->readsMemory && !pattern->readsMemory)
    subscript = algebra.clamp(subscript, length);
  // Any point of a block will do, so take its first.
  if (pattern->op == Op::Div)
    return solve(pattern->operands[0], graph.apply(Op::Mul, {subscript, pattern->operands[1]}),
                 substitution);
  if (pattern->indices.size() != 1)
    return false;
  const Node *index = pattern->indices[0];
  auto [step, offset] = algebra.expand(pattern).divide(index);
  if (step != 1 || !indicesOf(offset.atoms()).empty())
    return false;
  const Node *point = algebra.collapse(algebra.subtract(algebra.expand(subscript), offset));
  // Unless a loaded offset cancels, the element may be one that the scatter does not write.
  return !(pattern->readsMemory && point->readsMemory) && matchForm(index, point, substitution);
}

/// Finds `c` for a definition of `y[c / J, c % J]`. Returns the left-hand subscripts that this
/// meets.
Nodes Scope::joinDigits(const Definition &definition, const Nodes &subscripts, const Nodes &shape,
                        Substitution &substitution) {
  Nodes joined;
  for (auto [index, radix, high, low] : digitsIn(definition.subscripts, algebra)) {
    if (!shape[high] || !shape[low] || !algebra.provesEqual(shape[low], radix))
      continue;
    const Node *start = graph.apply(Op::Mul, {algebra.clamp(subscripts[high], shape[high]), radix});
    substitution[index] = graph.apply(Op::Add, {start, algebra.clamp(subscripts[low], radix)});
    joined.insert(joined.end(), {definition.subscripts[high], definition.subscripts[low]});
  }
  return joined;
}

/// Null if the element may lie in no part.
const Node *Scope::readDefinition(const Symbol &symbol, Type type, const Nodes &subscripts,
                                  const std::vector<Polynomial> &facts) {
  graph.spend(symbol.parts.size());
  for (unsigned number : symbol.parts) {
    const Definition &definition = definitions[number];
    Substitution substitution;
    Nodes joined = joinDigits(definition, subscripts, symbol.shape, substitution);
    auto solves = [&](auto axis) {
      auto [pattern, given, length] = axis;
      return llvm::is_contained(joined, pattern) || solve(pattern, given, substitution, length);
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
    return makeRead(number, type, substitution);
  }
  return isWhole(symbol) ? readAcrossParts(symbol, type, subscripts) : nullptr;
}

/// The definition that has the value of `part` as that type, or else as a whole number.
unsigned Scope::readingOf(unsigned part, Type type) const {
  return type == Type::Integer && definitions[part].hasWholeTwin ? part + 1 : part;
}

/// Whether `definition` only gives another name to whole numbers, as `end[e] = cuts[e + 1]` does.
static bool isAlias(const Definition &definition) {
  const Node *value = definition.value;
  return !definition.tensor && definition.ownership.empty() && value->type == Type::Integer &&
         (value->op == Op::Load || value->op == Op::Read) &&
         llvm::none_of(value->operands, [](auto *position) { return position->readsMemory; }) &&
         llvm::all_of(definition.subscripts, [](auto *left) { return left->op == Op::Index; });
}

/// The definition that is `part` inside its masks, and 0 outside.
unsigned Scope::maskedOf(unsigned part) {
  if (std::optional<unsigned> known = definitions[part].masked)
    return *known;
  const Definition &source = definitions[part];
  Definition masked;
  masked.location = source.location;
  masked.body = source.body;
  masked.subscripts = source.subscripts;
  masked.parameters = source.parameters;
  masked.points = source.points;
  masked.ownership = source.masks;
  Substitution home;
  for (const Node *parameter : source.parameters)
    home[parameter] = parameter;
  masked.value = makeRead(part, source.value->type, home);
  // With the rounding in sight, a workspace can be as narrow as the source's own would be.
  if (source.value->type == Type::Number && !source.accumulates &&
      (source.tensor || source.value->op == Op::Round))
    masked.value = graph.round(masked.value, source.tensor ? kernel.tensors[*source.tensor].format
                                                           : kernel.formatOf(source.value));
  masked.isMasked = true;
  definitions[part].masked = definitions.size();
  definitions.push_back(std::move(masked));
  return definitions.size() - 1;
}

const Node *Scope::makeRead(unsigned part, Type type, const Substitution &positions) {
  part = readingOf(part, type);
  if (llvm::any_of(indicesOf(definitions[part].masks),
                   [&](const Node *index) { return positions.lookup(index)->readsMemory; }))
    part = maskedOf(part);
  const Definition &definition = definitions[part];
  Node read{.op = Op::Read, .type = definition.value->type, .symbol = part};
  read.location = graph.here;
  read.depth = definition.value->depth + (definition.value->op == Op::Read ? 1 : 0);
  for (const Node *parameter : definition.parameters)
    read.operands.push_back(algebra.clamp(positions.lookup(parameter), parameter->extent()));
  // Conditions are known to be the same by their nodes, so they must see through an alias.
  const Node *value = isAlias(definition)
                          ? substitute(definition.value, definition.positionsIn(&read), graph)
                          : graph.make(std::move(read));
  return value->type == type ? value : graph.apply(Op::ToNumber, {value});
}

/// An element of a temporary that has parts at loaded positions. An axis that has no extent reaches
/// as far as the reader looks, since a write past that would go unread.
const Node *Scope::readScattered(const Symbol &symbol, Type type, const Nodes &subscripts) {
  Nodes shape = symbol.shape;
  for (auto [axis, length, subscript] : llvm::enumerate(shape, subscripts)) {
    if (length)
      continue;
    std::optional<Progression> reach = progressionOf(subscript, algebra);
    if (!reach || reach->stride < 1)
      throw SpecError(graph.here,
                      quote(symbol.name) + " has no known extent along axis " + llvm::Twine(axis))
          .note("it is defined at a loaded position", locationOf(symbol))
          .note("read it at a plain index, into a temporary that has the extent you mean");
    length = algebra.firstSpelling(
        algebra.collapse(algebra.add(reach->start, reach->count, reach->stride)));
  }
  unsigned table = tableOf(symbol, type, shape);
  Substitution positions;
  for (auto [index, subscript] : llvm::zip_equal(definitions[table].subscripts, subscripts))
    positions[index] = subscript;
  return makeRead(table, type, positions);
}

/// A definition for `symbol` that has a new index on each axis of `shape`, and no value yet.
Definition Scope::blankOf(const Symbol &symbol, const Nodes &shape) {
  Definition blank;
  blank.location = locationOf(symbol);
  blank.body = definitions[symbol.parts[0]].body;
  for (auto [axis, length] : llvm::enumerate(shape))
    blank.subscripts.push_back(
        graph.index((symbol.name + "." + llvm::Twine(axis)).str(), length, kernel.nodes.size()));
  blank.parameters = blank.points = indicesOf(blank.subscripts);
  return blank;
}

/// The definition that is 0 all over `shape`, but for what the parts of `symbol` write.
unsigned Scope::tableOf(const Symbol &symbol, Type type, const Nodes &shape) {
  std::vector<unsigned> parts;
  for (unsigned part : symbol.parts)
    parts.push_back(readingOf(part, type));
  graph.spend(definitions.size());
  for (auto [number, other] : llvm::enumerate(definitions))
    if (other.scatters == parts && std::ranges::equal(other.subscripts, shape, {}, &Node::extent))
      return number;

  Definition table = blankOf(symbol, shape);
  table.scatters = std::move(parts);
  table.isFilled = isShapeOf(symbol, shapeFilledBy({&definitions[symbol.parts[0]]}, algebra));
  bool isWhole = llvm::all_of(table.scatters, [&](unsigned part) {
    return definitions[part].value->type == Type::Integer;
  });
  table.value = graph.constant(isWhole ? Type::Integer : Type::Number, 0);
  if (!definitions[symbol.parts[0]].accumulates)
    table.value = graph.round(table.value, roundingOf(symbol));
  definitions.push_back(std::move(table));
  return definitions.size() - 1;
}

/// Selects the part that holds the element. The parts are boxes, and leave no gap.
const Node *Scope::readAcrossParts(const Symbol &symbol, Type type, const Nodes &subscripts) {
  const Node *value = graph.constant(type, 0);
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
    value = graph.apply(Op::Select, {holds, makeRead(part, type, positions), value});
  }
  return value;
}

} // namespace octile::dsl
