// A checked kernel: a graph of expressions in which every fn and temporary has been expanded, and
// equal expressions are one node. The alg builder and the reference evaluator both start here.

#pragma once

#include "dsl/kernel/Error.h"
#include "dsl/kernel/Formats.h"
#include "dsl/kernel/Location.h"

#include "llvm/ADT/STLFunctionalExtras.h"

#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace octile::dsl {

enum class Type : uint8_t { Integer, Number, Truth };

enum class Op : uint8_t {
  Constant,
  Size,
  /// Its operand is its extent.
  Index,
  /// An element of an input, or of a `+=` output before the kernel. The operands are the
  /// subscripts.
  Load,
  /// An element of an output, read back. The operands are the subscripts, then the value stored.
  Stored,
  /// An element of a workspace, or of an output as the earlier stores have left it. The operands
  /// are the subscripts.
  Lookup,
  /// An element of an earlier definition, with an operand for each of its parameters. None is left
  /// once the definitions are composed.
  Read,
  /// Reductions of their operand, with the meaning of alg.reduce.
  Sum,
  Max,
  ToNumber,
  /// Its operand, as an element of the Format that is its symbol would hold it.
  Round,
  Select,
  Add,
  Sub,
  Mul,
  /// Of integers, rounds down.
  Div,
  CeilDiv,
  /// Its first operand, moved to the nearest place of an axis whose extent is the second.
  Clamp,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Equal,
  NotEqual,
  And,
  Or,
  Negate,
  Abs,
  Exp,
  Exp2,
  Log2,
  Ceil,
  Floor,
  RoundEven,
  Sqrt,
  Rsqrt,
  Tanh,
  Erf,
  Sin,
  Cos
};

constexpr bool isComparison(Op op) { return op >= Op::Less && op <= Op::NotEqual; }
constexpr bool isOrder(Op op) { return op >= Op::Less && op <= Op::GreaterEqual; }
constexpr bool isReduction(Op op) { return op == Op::Sum || op == Op::Max; }

/// Applies a comparison.
template <typename T>
constexpr bool compare(Op op, T lhs, T rhs) {
  switch (op) {
  case Op::Less:
    return lhs < rhs;
  case Op::LessEqual:
    return lhs <= rhs;
  case Op::Greater:
    return lhs > rhs;
  case Op::GreaterEqual:
    return lhs >= rhs;
  case Op::Equal:
    return lhs == rhs;
  default:
    return lhs != rhs;
  }
}

struct Node;
using Nodes = std::vector<const Node *>;

struct Node {
  Op op = Op::Constant;
  Type type = Type::Integer;
  Nodes operands = {};
  /// A constant's value, which its type holds exactly.
  double value = 0;
  /// The number of a size, a tensor or a definition. It also tells indices of one name apart.
  unsigned symbol = 0;
  /// A bit for each axis past whose edges a Load gives 0. It clamps the others.
  unsigned paddedAxes = 0;
  /// Whether a Read must take its element from memory, instead of computing it.
  bool isLookup = false;
  /// An index's name. While extents are inferred, also the name of the tensor that a Load reads.
  std::string name = {};
  /// A reduction's indices, keys and conditions. The conditions of a Read are known to hold.
  Nodes over = {}, within = {}, conditions = {};

  /// Where the expression was first written.
  Location location = {};
  /// Its place in Kernel::nodes, which is after that of every node that it uses.
  unsigned id = 0;
  /// The longest chain of operands below it.
  unsigned depth = 0;
  /// The indices that its value depends on, by id.
  Nodes indices = {};
  /// Whether its value depends on what a tensor holds.
  bool readsMemory = false;
  /// Whether it is whole-number arithmetic on sizes alone, which the host can compute.
  bool isOfSizes = false;

  bool dependsOn(const Node *index) const { return std::ranges::count(indices, index) != 0; }
  const Node *extent() const { return operands.front(); }
  /// The subscripts of a Load, a Stored or a Lookup.
  std::span<const Node *const> subscripts() const {
    return std::span(operands).first(operands.size() - (op == Op::Stored ? 1 : 0));
  }
};

struct Size {
  std::string name;
  Location location;
};

/// Numbered as alg::Access and runtime::Access are.
enum class Access : uint8_t { Input, Output, Accumulate, Workspace };

struct Tensor {
  std::string name;
  Location location;
  Format format = Format::F32;
  Access access = Access::Input;
  Nodes shape = {};
  unsigned major = 0;
  int64_t multiple = 1;
  /// Whether it is a scalar that the caller passes by value.
  bool isByValue = false;
  /// Whether it is an output of which every element is provably written.
  bool isWhole = false;
};

/// The definition of an output or a workspace, with the meaning of alg.store.
struct Store {
  Location location;
  unsigned tensor = 0;
  Nodes subscripts;
  const Node *value = nullptr;
  Nodes conditions;
  /// Whether it is a `+=` whose points may meet in an element. Each value of `points` then adds.
  bool isAtomic = false;
  Nodes points = {};
};

/// One line of a schedule. In an item, a missing word is empty and a missing number is -1.
struct Directive {
  std::string name;
  Location location;
  std::vector<std::string> words = {};
  std::vector<int64_t> numbers = {};
};

struct Schedule {
  Location location;
  /// Null if it always applies.
  const Node *when = nullptr;
  std::vector<Directive> directives = {};
};

struct Kernel {
  std::string name;
  /// For diagnostics. The kernels of a spec share them.
  std::shared_ptr<const Files> files;
  Location location;
  /// In the order in which the shapes first name them.
  std::vector<Size> sizes;
  /// Inputs, then outputs.
  std::vector<Tensor> tensors;
  /// The definitions that are kept in memory. Their numbers follow those of the tensors.
  std::vector<Tensor> workspaces;
  /// Each comes after those that it reads.
  std::vector<Store> stores;
  std::vector<Schedule> schedules;
  /// Definitions share their indices, so this gives the name of the index behind each written one.
  std::map<std::string, std::string> indexNames;
  std::vector<SpecError> warnings;
  std::vector<std::unique_ptr<Node>> nodes;

  const Tensor &tensorAt(unsigned number) const {
    return number < tensors.size() ? tensors[number] : workspaces[number - tensors.size()];
  }
  /// The type whose values a Load, a Stored, a Lookup or a Round has. Any other node gives f32.
  Format formatOf(const Node *node) const {
    if (node->op == Op::Round)
      return static_cast<Format>(node->symbol);
    bool isElement = node->op == Op::Load || node->op == Op::Stored || node->op == Op::Lookup;
    return isElement ? tensorAt(node->symbol).format : Format::F32;
  }
};

// Sets of indices, as lists in the order of their ids.
Nodes unite(const Nodes &lhs, const Nodes &rhs);
Nodes subtract(const Nodes &lhs, const Nodes &rhs);
inline bool includes(const Nodes &all, const Nodes &some) { return subtract(some, all).empty(); }
inline bool overlap(const Nodes &lhs, const Nodes &rhs) { return subtract(lhs, rhs) != lhs; }
/// The indices that any of `nodes` depends on.
Nodes indicesOf(std::span<const Node *const> nodes);
Nodes indicesOf(const Store &store);

/// The nodes that the roots use, and themselves, in the order in which a reader meets them. The
/// walk includes a node for which `stop` holds, but not what lies behind it.
Nodes reachableFrom(const Nodes &roots, llvm::function_ref<bool(const Node *)> stop = {});

/// Applies an integer operator or a comparison as the GPU does, wrapping to 32 bits. A division by
/// zero gives zero.
int64_t applyInteger(Op op, int64_t lhs, int64_t rhs);

/// The value of a node that `isOfSizes`, given them in the order of Kernel::sizes.
int64_t valueOf(const Node *node, std::span<const int64_t> sizes);

std::vector<int64_t> shapeOf(const Tensor &tensor, std::span<const int64_t> sizes);

/// An integer expression in source syntax.
std::string spell(const Node *node, const Kernel &kernel);

} // namespace octile::dsl
